package dev.shunt.cli.option;

import dev.shunt.cli.common.JsonLine;
import dev.shunt.device.DType;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.config.CombineFormat;
import dev.shunt.ep.config.Forwarding;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.quant.internal.ScaleShapes;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** The flags that quantize dispatch and combine. */
public final class QuantizationOptions {
    private static final int FORWARDED_BLOCK = 128;
    // It is an argument of the kernels, so any will do to check, time or compile them.
    private static final float GIVEN_SCALE = 0.375f;

    @Option(
            names = "--dispatch-quantization",
            paramLabel = "KIND",
            converter = DispatchNames.class,
            description = "none; scales-forward, for a payload with a scale for each 128 elements; or to "
                    + "quantize on the way, fp8"
                    + " (or ds-fp8e3m4), ue8m0 (the same with scales of one byte), mxfp8, nvfp4, "
                    + "fp8-per-token or fp8-per-tensor.")
    private @Nullable Dispatch dispatch;

    @Option(
            names = "--scales-forward-token-dtype",
            paramLabel = "TYPE",
            converter = PayloadNames.class,
            description = "fp32, fp16, bf16, fp8e4m3 (the default), fp8e5m2, fp4x2 or uint8.")
    private @Nullable DType payloadType;

    @Option(
            names = "--scales-forward-scale-dtype",
            paramLabel = "TYPE",
            converter = ScaleNames.class,
            description = "fp32 (the default), fp16, bf16, fp8e4m3, fp8e5m2 or uint8.")
    private @Nullable DType scaleType;

    @Option(names = "--mxfp8", description = "Forward E4M3 tokens with a scale byte for each 32 elements.")
    private boolean forwardsMx;

    @Option(
            names = "--scale-layout",
            paramLabel = "LAYOUT",
            converter = LayoutNames.class,
            description = "row-major (the default) or column-major; for scales of one byte, also packed or swizzled.")
    private @Nullable ScaleLayout layout;

    @Option(names = "--column-major-scales", description = "The same as --scale-layout column-major.")
    private boolean columnMajor;

    @Option(
            names = "--combine-quantization",
            paramLabel = "none|fp8|nvfp4",
            converter = CombineNames.class,
            description = "Compress each rank's share on its way home.")
    private CombineFormat combine = CombineFormat.PLAIN;

    private enum Dispatch {
        NONE,
        SCALES_FORWARD,
        FP8,
        UE8M0,
        MXFP8,
        NVFP4,
        FP8_PER_TOKEN,
        FP8_PER_TENSOR
    }

    public static String[] dispatchFlags() {
        return new String[] {
            "--dispatch-quantization",
            "--scales-forward-token-dtype",
            "--scales-forward-scale-dtype",
            "--mxfp8",
            "--scale-layout",
            "--column-major-scales"
        };
    }

    /** Adds these settings to a handle's. */
    public HandleConfig applyTo(HandleConfig plain, int hidden) {
        check();
        HandleConfig handle = plain.withQuantizedCombine(combine);
        handle = switch (dispatch()) {
            case NONE -> handle;
            case FP8 -> handle.withQuantizedDispatch(Recipe.fp8(1, FORWARDED_BLOCK));
            case UE8M0 ->
                handle.withQuantizedDispatch(Recipe.fp8(1, FORWARDED_BLOCK).withE8m0Scales());
            case MXFP8 -> handle.withQuantizedDispatch(Recipe.mxfp8());
            case NVFP4 -> handle.withQuantizedDispatch(Recipe.nvfp4(GIVEN_SCALE));
            case FP8_PER_TOKEN -> handle.withQuantizedDispatch(Recipe.fp8PerToken());
            case FP8_PER_TENSOR -> handle.withQuantizedDispatch(Recipe.fp8PerTensor(GIVEN_SCALE));
            case SCALES_FORWARD -> handle.withForwardedDispatch(forwarding(hidden));
        };
        DType delivered = handle.dispatchRecipe()
                .map(Recipe::scaleType)
                .orElse(forwarding(hidden).scaleType());
        if (ScaleShapes.isTiled(scaleLayout()) && delivered.bytes() != 1) {
            throw new IllegalArgumentException(
                    "--scale-layout " + ScaleShapes.nameOf(scaleLayout()) + " is for scales of one byte, but these are "
                            + delivered + "; use --dispatch-quantization ue8m0, mxfp8 or nvfp4");
        }
        return handle;
    }

    public ScaleLayout scaleLayout() {
        return Objects.requireNonNullElse(layout, columnMajor ? ScaleLayout.COLUMN_MAJOR : ScaleLayout.ROW_MAJOR);
    }

    /** What a case's description ends with. */
    public String describe() {
        return (dispatch() == Dispatch.NONE ? "" : ", dispatch " + Choice.nameOf(dispatch()))
                + (combine == CombineFormat.PLAIN ? "" : ", combine " + Choice.nameOf(combine));
    }

    public void describe(JsonLine line) {
        line.with("dispatch_quantization", Choice.nameOf(dispatch()))
                .with("scale_layout", ScaleShapes.nameOf(scaleLayout()))
                .with("combine_quantization", combine == CombineFormat.PLAIN ? "none" : Choice.nameOf(combine));
    }

    private Dispatch dispatch() {
        return Objects.requireNonNullElse(dispatch, forwardsMx ? Dispatch.SCALES_FORWARD : Dispatch.NONE);
    }

    private Forwarding forwarding(int hidden) {
        if (forwardsMx) {
            return new Forwarding(DType.E4M3, DType.E8M0, (int) Recipe.mxfp8().scaleShape(hidden)[0]);
        }
        return new Forwarding(
                Objects.requireNonNullElse(payloadType, DType.E4M3),
                Objects.requireNonNullElse(scaleType, DType.FP32),
                (int) Sizes.ceilDiv(hidden, FORWARDED_BLOCK));
    }

    private void check() {
        boolean namesAType = payloadType != null || scaleType != null;
        if (forwardsMx && (namesAType || dispatch() != Dispatch.SCALES_FORWARD)) {
            throw new IllegalArgumentException("--mxfp8 forwards E4M3 tokens with E8M0 scales, so it takes no other"
                    + " quantization or types; to quantize on the way, use --dispatch-quantization mxfp8 alone");
        }
        if (namesAType && dispatch() != Dispatch.SCALES_FORWARD) {
            throw new IllegalArgumentException("--scales-forward-token-dtype and --scales-forward-scale-dtype need"
                    + " --dispatch-quantization scales-forward");
        }
        if (columnMajor && scaleLayout() != ScaleLayout.COLUMN_MAJOR) {
            throw new IllegalArgumentException("--column-major-scales contradicts --scale-layout; give one of them");
        }
        if ((columnMajor || layout != null) && dispatch() == Dispatch.NONE) {
            throw new IllegalArgumentException((columnMajor ? "--column-major-scales" : "--scale-layout")
                    + " needs --dispatch-quantization or --mxfp8");
        }
    }

    static final class DispatchNames extends Choice<Dispatch> {
        DispatchNames() {
            List.of(Dispatch.values()).forEach(choice -> add(choice, Choice.nameOf(choice)));
            add(Dispatch.FP8, "ds-fp8e3m4");
        }
    }

    static final class LayoutNames extends Choice<ScaleLayout> {
        LayoutNames() {
            List.of(ScaleLayout.values()).forEach(choice -> add(choice, ScaleShapes.nameOf(choice)));
        }
    }

    static class ScaleNames extends Choice<DType> {
        ScaleNames() {
            List.of(DType.FP32, DType.FP16, DType.BF16, DType.UINT8).forEach(type -> add(type, Choice.nameOf(type)));
            add(DType.E4M3, "fp8e4m3");
            add(DType.E5M2, "fp8e5m2");
        }
    }

    static final class PayloadNames extends ScaleNames {
        PayloadNames() {
            add(DType.FP4X2, "fp4x2");
        }
    }

    static final class CombineNames extends Choice<CombineFormat> {
        CombineNames() {
            add(CombineFormat.PLAIN, "none");
            add(CombineFormat.FP8, "fp8");
            add(CombineFormat.NVFP4, "nvfp4");
        }
    }
}
