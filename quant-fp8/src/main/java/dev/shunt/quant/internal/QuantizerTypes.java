package dev.shunt.quant.internal;

import dev.shunt.device.DType;

/** Those of the three tensors of a call that quantizes or dequantizes. */
public record QuantizerTypes(DType values, DType payload, DType scales) {}
