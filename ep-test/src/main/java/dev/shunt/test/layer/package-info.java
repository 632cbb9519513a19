/** Computes a real MoE layer from a file. */
package dev.shunt.test.layer;
