package dev.shunt.bench.reshard;

import static dev.shunt.cli.common.BaseCommand.NO_EFFECT;

import picocli.CommandLine.Option;

/** The flags of NCCL M2N's benchmarks that set what Shunt does not have. */
@SuppressWarnings("UnusedVariable") // picocli reads them
public final class NcclM2nFlags {
    @Option(
            names = "--algorithm",
            paramLabel = "auto|ring|direct",
            description = NO_EFFECT + "the plan chooses each box's route.")
    private String algorithm = "";

    @Option(
            names = "--copy-algorithm",
            paramLabel = "pack|pipe|direct",
            description = NO_EFFECT + "staging is always packed and pipelined; see --path.")
    private String copyAlgorithm = "";

    @Option(
            names = "--lb-mode",
            paramLabel = "node|uniform",
            description = NO_EFFECT + "the plan always balances by node.")
    private String balancing = "";

    @Option(names = "--num-comms", paramLabel = "N", description = NO_EFFECT + "one plan moves all tensors together.")
    private int communicators;

    @Option(names = "--no-dedup", description = NO_EFFECT + "all of a model's tensors are always moved.")
    private boolean noDedup;

    @Option(
            names = "--validate-iterations",
            paramLabel = "N",
            description = NO_EFFECT + "--validate checks every bit of one run.")
    private int validations;

    @Option(names = "--use-default-stream", description = NO_EFFECT + "runs are timed on a stream of their own.")
    private boolean defaultStream;

    @Option(names = "--print-all-ranks", description = NO_EFFECT + "a time lasts until the slowest rank is done.")
    private boolean allRanks;

    @Option(
            names = "--metrics-output",
            paramLabel = "FILE",
            description = NO_EFFECT + "no file is written; redirect --json instead.")
    private String metricsFile = "";
}
