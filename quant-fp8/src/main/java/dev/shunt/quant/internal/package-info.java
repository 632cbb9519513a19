/** Number formats, block quantization's arithmetic, and the kernels that quantize, dequantize and convert. */
package dev.shunt.quant.internal;
