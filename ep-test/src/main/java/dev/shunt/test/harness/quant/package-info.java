/** Compares quantized tensors with the reference. */
package dev.shunt.test.harness.quant;
