package dev.shunt.test.reference;

import dev.shunt.test.reference.Reference.Row;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;

/**
 * What a rank receives with high throughput: groups of rows, end to end.
 *
 * @param slots those within the capacity; empty for padding
 * @param dropped the rows past it
 * @param total the slots that there would be with no capacity
 */
public record Packed(
        List<Optional<Row>> slots,
        List<Row> dropped,
        int total,
        List<Integer> counts,
        List<Integer> paddedCounts,
        List<Integer> offsets) {

    public static Packed of(List<List<Row>> groups, int alignment, int capacity) {
        List<Optional<Row>> slots = new ArrayList<>();
        List<Integer> counts = new ArrayList<>();
        List<Integer> paddedCounts = new ArrayList<>();
        List<Integer> offsets = new ArrayList<>();
        for (List<Row> group : groups) {
            int offset = Math.min(slots.size(), capacity);
            group.forEach(row -> slots.add(Optional.of(row)));
            counts.add(Math.min(slots.size(), capacity) - offset);
            while (slots.size() % alignment != 0) {
                slots.add(Optional.empty());
            }
            paddedCounts.add(Math.min(slots.size(), capacity) - offset);
            offsets.add(offset);
        }
        int kept = Math.min(slots.size(), capacity);
        List<Row> dropped = slots.stream().skip(kept).flatMap(Optional::stream).toList();
        return new Packed(slots.subList(0, kept), dropped, slots.size(), counts, paddedCounts, offsets);
    }
}
