package dev.shunt.test.harness;

import dev.shunt.device.DType;

/**
 * How one rank calls a handle. None of it may show in the results, and ranks may differ.
 *
 * @param inWindow whether the experts' output is in a window
 * @param misaligned whether every buffer is aligned only to its element
 */
public record Usage(DType idType, Split split, boolean inWindow, boolean misaligned) {
    public static final Usage PLAIN = new Usage(DType.INT64, Split.NONE, false, false);

    public Usage withIds(DType type) {
        return new Usage(type, split, inWindow, misaligned);
    }

    public Usage withSplit(Split which) {
        return new Usage(idType, which, inWindow, misaligned);
    }

    public Usage withWindow(boolean on) {
        return new Usage(idType, split, on, misaligned);
    }

    public Usage withMisalignment(boolean on) {
        return new Usage(idType, split, inWindow, on);
    }
}
