package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.kernels.internal.shape.Geometry;

/**
 * The device memory in which a handle keeps what dispatch learned, for combine and for dispatching again.
 *
 * <pre>
 * | routes [T][K] | weights [T][K] | slots [T][K] |
 * | summary | source counts [R] | arrivals [R·T] | outputs [R·T][K] |
 * | firsts [T][K] | given weights [T][K] | given outputs [R·T][K] |
 * </pre>
 *
 * The first three are about this rank's tokens, and the next four about the tokens that reached it, in order of source,
 * starting with itself. Only the expert-major layout has the last line, for weights that are given to combine. The
 * structs are in {@code ll/arguments.cuh}.
 */
record HandleLayout(
        long weights,
        long slots,
        long summary,
        long sourceCounts,
        long arrivals,
        long outputs,
        long firsts,
        long givenWeights,
        long givenOutputs,
        long bytes) {
    static final StructLayout SUMMARY = new StructLayout("shunt::ll::Summary", 16);
    static final int SUMMARY_ARRIVALS = SUMMARY.int32("arrivals");
    static final int SUMMARY_OWN_ARRIVALS = SUMMARY.int32("ownArrivals");
    static final int SUMMARY_BATCH = SUMMARY.int32("batch");
    static final int SUMMARY_TRAITS = SUMMARY.int32("traits");
    static final int SUMMARY_TURN = SUMMARY.int64("turn");

    /** A trait: some peer has not asked for marked partial sums. */
    static final int ANY_SIGNALLED = 1 << 9;

    static final StructLayout ARRIVAL = new StructLayout("shunt::ll::Arrival", 8);
    static final int ARRIVAL_TOKEN = ARRIVAL.int32("token");
    static final int ARRIVAL_SOURCE = ARRIVAL.int16("source");
    static final int ARRIVAL_PARTIAL = ARRIVAL.int16("partial");

    /** A bit of an arrival's partial. */
    static final int WANTS_MARKED = 64;

    static final StructLayout OUTPUT = new StructLayout("shunt::ll::Output", 8);
    static final int OUTPUT_SLOT = OUTPUT.int32("slot");
    static final int OUTPUT_WEIGHT = OUTPUT.int32("weight");

    static HandleLayout of(Geometry geometry) {
        long table = Sizes.roundUp((long) geometry.maxTokens() * geometry.topK() * Integer.BYTES, Backend.ALIGNMENT);
        long tokens = (long) geometry.ranks() * geometry.maxTokens();
        long counts = 3 * table + Backend.ALIGNMENT;
        long arrivals = counts + Sizes.roundUp((long) geometry.ranks() * Integer.BYTES, Backend.ALIGNMENT);
        long outputs = arrivals + Sizes.roundUp(tokens * ARRIVAL.bytes(), Backend.ALIGNMENT);
        long outputsBytes = tokens * geometry.topK() * OUTPUT.bytes();
        long firsts = outputs + outputsBytes;
        long givenWeights = firsts + table / Integer.BYTES;
        long givenOutputs = givenWeights + table;
        return new HandleLayout(
                table,
                2 * table,
                3 * table,
                counts,
                arrivals,
                outputs,
                firsts,
                givenWeights,
                givenOutputs,
                geometry.isExpertMajor() ? givenOutputs + outputsBytes : firsts);
    }
}
