package dev.shunt.bench.ep;

import static dev.shunt.cli.common.BaseCommand.NO_EFFECT;

import picocli.CommandLine.Option;

/** The flags of NCCL EP's benchmark that set what Shunt does not have. */
@SuppressWarnings("UnusedVariable") // picocli reads them
public final class NcclEpFlags {
    @Option(
            names = {"-m", "--ht-em-mode"},
            paramLabel = "MODE",
            description = NO_EFFECT + "dispatch itself writes expert-major rows, in one way.")
    private String expertMajorMode = "";

    @Option(
            names = {"-X", "--shuffle-sms"},
            paramLabel = "N",
            description = NO_EFFECT + "no separate kernel permutes rows; see --max-num-sms.")
    private int shuffleSms;

    @Option(
            names = {"-P", "--preprocess-num-sms"},
            paramLabel = "N",
            description = NO_EFFECT + "route shares the limit of --max-num-sms.")
    private int preprocessSms;
}
