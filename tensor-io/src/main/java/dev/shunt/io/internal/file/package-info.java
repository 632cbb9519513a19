/** Reading JSON, and writing output that appears whole or not at all. */
package dev.shunt.io.internal.file;
