package dev.shunt.ep.kernels.internal.placement;

import dev.shunt.ep.config.Placement;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import java.util.UUID;
import java.util.stream.IntStream;

/** Placements as plain tables, {@code [rank][slot]} of experts. */
public final class Slots {
    public static final int EMPTY = -1;

    private Slots() {}

    public static int[][] of(Placement placement) {
        return IntStream.range(0, placement.ranks())
                .mapToObj(placement::expertsOn)
                .toArray(int[][]::new);
    }

    public static List<Integer> countsOf(Placement placement) {
        return Arrays.stream(of(placement)).map(slots -> slots.length).toList();
    }

    /** Every rank's slots, one after another. */
    public static int[] flatten(Placement placement) {
        return Arrays.stream(of(placement)).flatMapToInt(Arrays::stream).toArray();
    }

    public static byte[] toBytes(Placement placement) {
        ByteBuffer bytes = ByteBuffer.allocate(placement.slots() * Integer.BYTES);
        bytes.asIntBuffer().put(flatten(placement));
        return bytes.array();
    }

    /** Takes the next placement's worth, with as many slots as {@code like}. */
    public static Placement read(ByteBuffer bytes, Placement like) {
        int[][] table = of(like);
        Arrays.stream(table).forEach(slots -> Arrays.setAll(slots, slot -> bytes.getInt()));
        return Placement.ofSlots(like.experts(), table);
    }

    /** What ranks compare. */
    public static String digestOf(Placement placement) {
        return "table "
                + UUID.nameUUIDFromBytes(
                        (countsOf(placement) + Arrays.toString(flatten(placement))).getBytes(StandardCharsets.UTF_8));
    }
}
