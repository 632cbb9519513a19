package dev.shunt.test;

import dev.shunt.cli.launch.ThreadLauncher;
import dev.shunt.comm.Communicator;
import dev.shunt.device.Device;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.test.sequence.Sequence;
import java.util.List;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** More seeds of {@link Sequence} than the suite has. {@code -Dshunt.full} tries many more still. */
class SequenceTest {
    private static final int FIRST_SEED = 1000;
    private static final int SEEDS = Boolean.getBoolean("shunt.full") ? 1000 : 10;

    @ParameterizedTest
    @CsvSource({"false, 1, 1", "false, 4, 4", "false, 4, 2", "true, 1, 1", "true, 4, 4", "true, 4, 2"})
    @Timeout(300)
    void everySequenceGivesTheReferenceOrADocumentedException(boolean highThroughput, int ranks, int ranksPerNode) {
        EpConfig config = (highThroughput ? EpConfig.highThroughput().chunkTokens(5) : EpConfig.lowLatency())
                .experts(12)
                .topK(3)
                .hidden(40)
                .maxTokens(16)
                .build();
        int seeds = ranksPerNode < ranks ? SEEDS / 5 : SEEDS;
        Communicator.Builder nodes =
                Communicator.builder().ranksPerNode(ranksPerNode).variable("SHUNT_TRANSPORT", "tcp");
        new ThreadLauncher(List.of(Device.cpu()), nodes).run(ranks, communicator -> {
            for (int seed = FIRST_SEED; seed < FIRST_SEED + seeds; seed++) {
                Sequence.run(communicator, config, seed);
            }
        });
    }
}
