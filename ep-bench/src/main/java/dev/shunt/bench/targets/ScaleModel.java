package dev.shunt.bench.targets;

import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.reference.Token;
import dev.shunt.test.traffic.HighThroughputTraffic;
import dev.shunt.test.traffic.LinkTraffic;
import dev.shunt.test.traffic.LowLatencyTraffic;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.stream.IntStream;

/** Models clusters that are not there: exact bytes for seeded routing, over stated link rates. */
final class ScaleModel {
    private static final int NODE = 8;
    // Each way, for one GPU: NVLink 4, and a 400 Gb/s card.
    private static final double INTRANODE_BYTES_PER_MICRO = 450e3;
    private static final double INTERNODE_BYTES_PER_MICRO = 50e3;

    private ScaleModel() {}

    /** In Markdown. With uniform routing every rank's links carry about the same, so rank 0's tokens stand for all. */
    static List<String> table() {
        List<String> rows = new ArrayList<>(List.of(
                "| GPUs | LL: NVLink MB | network MB | µs | HT: NVLink MB | network MB | µs |",
                "|--:|--:|--:|--:|--:|--:|--:|"));
        for (int ranks = NODE; ranks <= 256; ranks *= 2) {
            Geometry decode = geometryOf(EpConfig.lowLatency().maxTokens(128), ranks);
            Geometry prefill = geometryOf(EpConfig.highThroughput().maxTokens(4096), ranks);
            rows.add("| " + ranks
                    + cellsOf(new LowLatencyTraffic(decode, 0, false, LinkTraffic.routesOf(decode, idsFor(decode))))
                    + cellsOf(new HighThroughputTraffic(
                            prefill,
                            0,
                            false,
                            false,
                            LinkTraffic.routesOf(prefill, idsFor(prefill)),
                            prefill.maxTokens()))
                    + " |");
        }
        return rows;
    }

    private static Geometry geometryOf(EpConfig.Builder config, int ranks) {
        return Geometry.of(
                config.experts(256).topK(8).hidden(7168).build(),
                IntStream.range(0, ranks).mapToObj(rank -> rank / NODE).toList(),
                HandleConfig.of(Layout.EXPERT_MAJOR));
    }

    private static long[][] idsFor(Geometry geometry) {
        return Batch.generate(1, new int[] {geometry.maxTokens()}, Routers.uniform(256, 8)).of(0).stream()
                .map(Token::ids)
                .toArray(long[][]::new);
    }

    private static String cellsOf(LinkTraffic traffic) {
        LinkTraffic.Bytes bytes = traffic.dispatch(RowPath.PUSH);
        long intranode = bytes.link() - bytes.network();
        double micros = Math.max(intranode / INTRANODE_BYTES_PER_MICRO, bytes.network() / INTERNODE_BYTES_PER_MICRO);
        return String.format(Locale.ROOT, " | %.1f | %.1f | %.0f", intranode / 1e6, bytes.network() / 1e6, micros);
    }
}
