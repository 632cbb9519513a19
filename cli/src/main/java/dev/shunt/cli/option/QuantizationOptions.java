package dev.shunt.cli.option;

import dev.shunt.cli.common.JsonLine;
import dev.shunt.device.DType;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.config.CombineFormat;
import dev.shunt.ep.config.Forwarding;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** The flags that quantize dispatch and combine. */
public final class QuantizationOptions {
    private static final int FORWARDED_BLOCK = 128;

    @Option(
            names = "--dispatch-quantization",
            paramLabel = "none|scales-forward|fp8|mxfp8",
            converter = DispatchNames.class,
            description =
                    "Forward a payload with a scale for each 128 elements, or quantize on the way. ds-fp8e3m4 is fp8.")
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

    @Option(names = "--column-major-scales", description = "Lay the scales out as FP8 matrix kernels want them.")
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
        MXFP8
    }

    public static String[] dispatchFlags() {
        return new String[] {
            "--dispatch-quantization",
            "--scales-forward-token-dtype",
            "--scales-forward-scale-dtype",
            "--mxfp8",
            "--column-major-scales"
        };
    }

    /** Adds these settings to a handle's. */
    public HandleConfig applyTo(HandleConfig plain, int hidden) {
        check();
        HandleConfig handle = plain.withQuantizedCombine(combine);
        return switch (dispatch()) {
            case NONE -> handle;
            case FP8 -> handle.withQuantizedDispatch(Recipe.fp8(1, FORWARDED_BLOCK));
            case MXFP8 -> handle.withQuantizedDispatch(Recipe.mxfp8());
            case SCALES_FORWARD -> handle.withForwardedDispatch(forwarding(hidden));
        };
    }

    public ScaleLayout scaleLayout() {
        return columnMajor ? ScaleLayout.COLUMN_MAJOR : ScaleLayout.ROW_MAJOR;
    }

    /** What a case's description ends with. */
    public String describe() {
        return (dispatch() == Dispatch.NONE ? "" : ", dispatch " + Choice.nameOf(dispatch()))
                + (combine == CombineFormat.PLAIN ? "" : ", combine " + Choice.nameOf(combine));
    }

    public void describe(JsonLine line) {
        line.with("dispatch_quantization", Choice.nameOf(dispatch()))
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
        if (columnMajor && dispatch() == Dispatch.NONE) {
            throw new IllegalArgumentException("--column-major-scales needs --dispatch-quantization or --mxfp8");
        }
    }

    static final class DispatchNames extends Choice<Dispatch> {
        DispatchNames() {
            List.of(Dispatch.values()).forEach(choice -> add(choice, Choice.nameOf(choice)));
            add(Dispatch.FP8, "ds-fp8e3m4");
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
