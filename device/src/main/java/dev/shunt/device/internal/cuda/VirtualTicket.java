package dev.shunt.device.internal.cuda;

import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * What another process needs to map virtual memory: a range inside pieces that follow one another.
 *
 * @param offset from the start of the first piece
 */
record VirtualTicket(long offset, long bytes, List<Exported> pieces) {
    static final String PREFIX = "virtual ";

    /** @param handle see {@link ShareableHandles} */
    record Exported(long bytes, String handle) {}

    static VirtualTicket parse(String text) {
        String[] words = text.substring(PREFIX.length()).split(" ", -1);
        return new VirtualTicket(
                Long.parseLong(words[0]),
                Long.parseLong(words[1]),
                IntStream.range(1, words.length / 2)
                        .mapToObj(piece -> new Exported(Long.parseLong(words[2 * piece]), words[2 * piece + 1]))
                        .toList());
    }

    long mappedBytes() {
        return pieces.stream().mapToLong(Exported::bytes).sum();
    }

    String format() {
        return PREFIX + offset + " " + bytes
                + pieces.stream()
                        .map(piece -> " " + piece.bytes + " " + piece.handle)
                        .collect(Collectors.joining());
    }
}
