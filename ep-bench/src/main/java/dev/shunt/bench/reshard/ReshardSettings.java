package dev.shunt.bench.reshard;

import dev.shunt.cli.option.Choice;
import dev.shunt.reshard.ReshardConfig;
import java.util.List;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** The flags that set a {@link ReshardConfig}, and say where the tensors are. */
public final class ReshardSettings {
    public static final List<String> FLAGS =
            List.of("--api", "--path", "--buckets", "--bucket-bytes", "--chunk-bytes", "--max-num-sms");

    private static final ReshardConfig DEFAULTS = ReshardConfig.defaults();

    @Option(
            names = "--api",
            paramLabel = "default|window",
            converter = ApiNames.class,
            description = "Whether the tensors are in plain memory, or in windows.")
    private Api api = Api.DEFAULT;

    @Option(
            names = "--path",
            paramLabel = "auto|direct|staged",
            converter = PathNames.class,
            description = "How data reaches other ranks.")
    private ReshardConfig.Path path = DEFAULTS.path();

    @Option(names = "--buckets", paramLabel = "N", description = "How many buckets a rank stages in; 4 by default.")
    private int buckets = DEFAULTS.buckets();

    @Option(
            names = "--bucket-bytes",
            paramLabel = "N",
            description = "The size of each; by default 16 MiB, or 64 with internode peers.")
    private @Nullable Integer bucketBytes;

    @Option(
            names = "--chunk-bytes",
            paramLabel = "N",
            description = "What 256 threads move at a time; 64 KiB by default.")
    private int chunkBytes = DEFAULTS.chunkBytes();

    @Option(names = "--max-num-sms", paramLabel = "N", description = "The most SMs for a rank; 0, the default, is all.")
    private int maxSms;

    private enum Api {
        DEFAULT,
        WINDOW
    }

    public ReshardConfig config() {
        ReshardConfig config = (bucketBytes == null
                        ? DEFAULTS.withBuckets(buckets)
                        : DEFAULTS.withBuckets(buckets, bucketBytes))
                .withPath(path)
                .withChunkBytes(chunkBytes);
        return maxSms == 0 ? config : config.withMaxSms(maxSms);
    }

    public boolean inWindows() {
        return api == Api.WINDOW;
    }

    static final class ApiNames extends Choice<Api> {
        ApiNames() {
            List.of(Api.values()).forEach(choice -> add(choice, Choice.nameOf(choice)));
        }
    }

    static final class PathNames extends Choice<ReshardConfig.Path> {
        PathNames() {
            List.of(ReshardConfig.Path.values()).forEach(choice -> add(choice, Choice.nameOf(choice)));
        }
    }
}
