/** Splits a model's tensors for a parallelism, and reshards checkpoints. */
package dev.shunt.checkpoint.internal.reshard;
