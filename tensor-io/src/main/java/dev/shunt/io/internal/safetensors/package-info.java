/** Reads and writes safetensors files, a part at a time. */
package dev.shunt.io.internal.safetensors;
