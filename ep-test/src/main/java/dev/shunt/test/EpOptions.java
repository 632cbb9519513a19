package dev.shunt.test;

import static dev.shunt.cli.option.Choice.nameOf;

import dev.shunt.cli.option.AlgorithmNames;
import dev.shunt.cli.option.Choice;
import dev.shunt.cli.option.FloatNames;
import dev.shunt.cli.option.LayoutNames;
import dev.shunt.cli.option.QuantizationOptions;
import dev.shunt.device.DType;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.ExpertIds;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Transfer;
import dev.shunt.ep.config.ZeroCopy;
import dev.shunt.test.harness.ep.Usage;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** The flags that {@code ep_test} and {@code ep_bench} share. */
public final class EpOptions {
    /** The sizes that a command uses where its user names none. */
    public record Defaults(int tokens, int hidden, int topK, int experts) {}

    @Option(
            names = {"-a", "--algorithm"},
            paramLabel = "ll|ht",
            converter = AlgorithmNames.class,
            description = "The algorithm: ll (low-latency, the default) or ht (high-throughput).")
    private Algorithm algorithm = Algorithm.LOW_LATENCY;

    @Option(
            names = {"-L", "--layout"},
            paramLabel = "em|rm|fl",
            converter = LayoutNames.class,
            description =
                    "What is received: em (expert-major, the default), rm (rank-major, for ll) or fl (flat, for ht).")
    private Layout layout = Layout.EXPERT_MAJOR;

    @Option(
            names = {"-t", "--tokens"},
            paramLabel = "N",
            description = "The most tokens on a rank.")
    private @Nullable Integer tokens;

    @Option(
            names = {"-d", "--hidden"},
            paramLabel = "N",
            description = "The hidden size.")
    private @Nullable Integer hidden;

    @Option(
            names = {"-k", "--top-k"},
            paramLabel = "N",
            description = "Experts for each token.")
    private @Nullable Integer topK;

    @Option(
            names = {"-e", "--experts"},
            paramLabel = "N",
            description = "Experts over all ranks.")
    private @Nullable Integer experts;

    @Option(
            names = "--datatype",
            paramLabel = "bf16|fp16|fp32",
            converter = FloatNames.class,
            description = "The type of tokens; bf16 by default.")
    private DType dtype = DType.BF16;

    @Option(
            names = {"-I", "--topk-idx-int32"},
            description = "Use 32-bit ids instead of 64-bit ones.")
    private boolean narrowIds;

    @Option(
            names = "--expert-id-kind",
            paramLabel = "auto|local|global",
            converter = IdNames.class,
            description = "The numbering of received ids; auto is local.")
    private ExpertIds expertIds = ExpertIds.LOCAL;

    @Option(
            names = {"-S", "--max-num-sms"},
            paramLabel = "N",
            description = "The most SMs for a rank; 0, the default, is all.")
    private int maxSms;

    @Option(
            names = {"-z", "--zcopy"},
            description = "Put the buffers in windows, which intranode peers reach directly.")
    private boolean zeroCopy;

    @Option(
            names = "--transfer",
            paramLabel = "auto|push|pull",
            converter = TransferNames.class,
            description = "How dispatch moves rows to peers.")
    private Transfer transfer = Transfer.AUTO;

    @Option(
            names = {"-U", "--user-handle-mem"},
            description = "Give the handle its memory, instead of letting it allocate.")
    private boolean ownsMemory;

    @Option(
            names = "--workspace",
            description = "With -a ll: the stricter contract of a workspace, with the experts' side in windows.")
    private boolean workspace;

    @Option(names = "--masking", description = "A group that masks late ranks. None is made late.")
    private boolean masking;

    @Mixin
    private HighThroughputOptions packing;

    @Mixin
    private QuantizationOptions quantization;

    public boolean isHighThroughput() {
        return algorithm == Algorithm.HIGH_THROUGHPUT;
    }

    /** As {@code -a} spells it. */
    public String algorithm() {
        return isHighThroughput() ? "ht" : "ll";
    }

    public HandleConfig handle(int hiddenSize) {
        HandleConfig handle = quantization.applyTo(packing.handle(layout, isHighThroughput()), hiddenSize);
        return workspace ? handle.withWorkspace() : handle;
    }

    public boolean hasWorkspace() {
        return workspace;
    }

    public QuantizationOptions quantization() {
        return quantization;
    }

    public boolean namesACapacity() {
        return isHighThroughput() && packing.namesACapacity();
    }

    public Layout layout() {
        return layout;
    }

    public boolean namesASize() {
        return tokens != null || hidden != null || experts != null;
    }

    public Usage usage() {
        return Usage.PLAIN
                .withIds(narrowIds ? DType.INT32 : DType.INT64)
                .withWindows(windows())
                .withExactRows(isHighThroughput() && packing.isExact())
                .withOwnMemory(ownsMemory)
                .withScales(quantization.scaleLayout());
    }

    // Tokens that are to be pushed gain nothing from a window.
    private Usage.Windows windows() {
        if (!zeroCopy) {
            return workspace ? Usage.Windows.EXPERTS_SIDE : Usage.Windows.NONE;
        }
        return transfer == Transfer.PUSH ? Usage.Windows.EXPERTS_SIDE : Usage.Windows.ALL;
    }

    public EpConfig config(Defaults defaults) {
        int expertCount = Objects.requireNonNullElse(experts, defaults.experts);
        EpConfig config = builder()
                .experts(expertCount)
                .topK(Objects.requireNonNullElse(topK, Math.min(defaults.topK, expertCount)))
                .hidden(Objects.requireNonNullElse(hidden, defaults.hidden))
                .maxTokens(Objects.requireNonNullElse(tokens, defaults.tokens))
                .dtype(dtype)
                .build();
        if (config.topK() > config.experts()) {
            throw new IllegalArgumentException("--top-k is " + config.topK() + ", but there are only "
                    + config.experts() + " experts to choose from; lower it, or raise --experts");
        }
        return config;
    }

    /** With everything set but the shape. */
    public EpConfig.Builder builder() {
        EpConfig.Builder builder = (isHighThroughput() ? packing.builder() : EpConfig.lowLatency())
                .expertIds(expertIds)
                .transfer(transfer)
                .masking(masking)
                .zeroCopy(zeroCopy || workspace ? ZeroCopy.AUTO : ZeroCopy.OFF);
        return maxSms == 0 ? builder : builder.maxSms(maxSms);
    }

    /** A one-line description of a case. */
    public String describe(EpConfig config, int ranks) {
        return nameOf(algorithm) + " " + nameOf(layout) + ", " + ranks + (ranks == 1 ? " rank, " : " ranks, ")
                + config.maxTokens()
                + " tokens, hidden " + config.hidden() + ", top-" + config.topK() + " of " + config.experts() + ", "
                + nameOf(config.dtype()) + quantization.describe();
    }

    static final class IdNames extends Choice<ExpertIds> {
        IdNames() {
            add(ExpertIds.LOCAL, "auto", "local");
            add(ExpertIds.GLOBAL, "global");
        }
    }

    static final class TransferNames extends Choice<Transfer> {
        TransferNames() {
            List.of(Transfer.values()).forEach(choice -> add(choice, nameOf(choice)));
        }
    }
}
