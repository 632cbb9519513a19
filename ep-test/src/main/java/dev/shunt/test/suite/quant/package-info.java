/** Cases for quantization, alone and in dispatch and combine. */
package dev.shunt.test.suite.quant;
