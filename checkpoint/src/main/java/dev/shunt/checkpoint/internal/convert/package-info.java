/** Quantizes and dequantizes checkpoints, in pieces that fit in memory. */
package dev.shunt.checkpoint.internal.convert;
