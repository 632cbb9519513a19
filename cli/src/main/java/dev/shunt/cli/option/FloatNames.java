package dev.shunt.cli.option;

import dev.shunt.device.DType;

/** Converts the name of a type that tokens and weights can have. */
public final class FloatNames extends Choice<DType> {
    public FloatNames() {
        add(DType.BF16, "bf16");
        add(DType.FP16, "fp16");
        add(DType.FP32, "fp32");
    }
}
