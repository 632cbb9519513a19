package dev.shunt.test.harness;

import dev.shunt.device.DType;

/**
 * How one rank calls a handle. None of it may show in the results, and ranks may differ, except in {@code exact}.
 *
 * @param misaligned whether every buffer is aligned only to its element
 * @param exact whether high throughput's rows are allocated for each batch, and counted after {@code route}
 * @param ownsMemory whether the caller gives the handle its memory
 */
public record Usage(DType idType, Split split, Windows windows, boolean misaligned, boolean exact, boolean ownsMemory) {
    public static final Usage PLAIN = new Usage(DType.INT64, Split.NONE, Windows.NONE, false, false, false);

    /** Which tensors are in windows. */
    public enum Windows {
        NONE,
        EXPERTS_SIDE,
        ALL
    }

    public Usage withIds(DType type) {
        return new Usage(type, split, windows, misaligned, exact, ownsMemory);
    }

    public Usage withSplit(Split which) {
        return new Usage(idType, which, windows, misaligned, exact, ownsMemory);
    }

    public Usage withWindows(Windows which) {
        return new Usage(idType, split, which, misaligned, exact, ownsMemory);
    }

    public Usage withMisalignment(boolean on) {
        return new Usage(idType, split, windows, on, exact, ownsMemory);
    }

    public Usage withExactRows(boolean on) {
        return new Usage(idType, split, windows, misaligned, on, ownsMemory);
    }

    public Usage withOwnMemory(boolean on) {
        return new Usage(idType, split, windows, misaligned, exact, on);
    }

    public boolean expertsInWindow() {
        return windows != Windows.NONE;
    }

    public boolean tokensInWindow() {
        return windows == Windows.ALL;
    }
}
