package dev.shunt.bench.timing;

import dev.shunt.cli.common.JsonLine;
import dev.shunt.device.Device;
import dev.shunt.device.internal.Sizes;
import dev.shunt.test.traffic.LinkTraffic;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.OptionalDouble;
import java.util.stream.IntStream;

/**
 * What was measured of one operation, over all ranks.
 *
 * @param path how the rows moved
 * @param movedBytes the least that the operation must read and write
 * @param swapMicros the time of a {@link PlainSwap} of its bytes on the network, if there was one
 */
public record Measurement(
        String op,
        String path,
        Samples time,
        Samples floor,
        long movedBytes,
        LinkTraffic.Bytes traffic,
        OptionalDouble swapMicros) {
    public static final String HEADING = String.format(
            Locale.ROOT,
            "%-10s %-14s %10s %10s %10s %8s %9s %10s %10s",
            "op",
            "path",
            "median us",
            "p99 us",
            "floor us",
            "x floor",
            "GB/s",
            "link",
            "network");

    public Measurement(
            String op, String path, Samples time, Samples floor, long movedBytes, LinkTraffic.Bytes traffic) {
        this(op, path, time, floor, movedBytes, traffic, OptionalDouble.empty());
    }

    /** Collective. */
    public Measurement withSwap(Timer timer) {
        return new Measurement(op, path, time, floor, movedBytes, traffic, PlainSwap.time(timer, traffic.network()));
    }

    public String tableRow() {
        return String.format(
                Locale.ROOT,
                "%-10s %-14s %10.1f %10.1f %10.1f %8.2f %9.1f %10s %10s",
                op,
                path,
                time.median(),
                time.p99(),
                floor.median(),
                time.median() / floor.median(),
                movedBytes / time.median() / 1e3,
                Sizes.describe(traffic.link()),
                Sizes.describe(traffic.network()));
    }

    /** A line with the fields that come before the case's parameters. */
    public JsonLine openLine(Device device, int ranks, boolean validated) {
        return new JsonLine()
                .with("op", op)
                .with("device", device.isCuda() ? "cuda" : "cpu")
                .with("device_name", device.name())
                .with("ranks", ranks)
                .with("validated", validated);
    }

    /** A row for each sample: the fields of this measurement's line, and the sample's own. */
    public List<Map<String, Object>> samples(JsonLine line) {
        return IntStream.range(0, time.micros().size())
                .mapToObj(index -> line.with("sample", index)
                        .with("sample_us", time.micros().get(index))
                        .with("floor_sample_us", floor.micros().get(index))
                        .fields())
                .toList();
    }

    public void describe(JsonLine line) {
        line.with("path", path)
                .withMicros("median_us", time.median())
                .withMicros("p99_us", time.p99())
                .withMicros("floor_us", floor.median())
                .with("floor_bytes", movedBytes)
                .with("link_bytes", traffic.link())
                .with("network_bytes", traffic.network());
        swapMicros.ifPresent(micros -> line.withMicros("swap_us", micros));
    }
}
