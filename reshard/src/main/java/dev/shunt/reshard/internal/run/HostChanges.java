package dev.shunt.reshard.internal.run;

import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.reshard.internal.program.Move;
import dev.shunt.reshard.internal.program.ProgramStructs;
import dev.shunt.reshard.internal.program.Tracked;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/** The host kernel of {@code reshard/changes.cuh}. It takes a chunk at a time into arrays. */
final class HostChanges {
    private static final int CHUNK = Tracked.SPAN * Tracked.CHUNK_SPANS;
    private static final int RECORD_ALIGNMENT = 16;
    private static final VarHandle LONGS = MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);

    private final byte[] now = new byte[CHUNK * Tracked.MOST_ELEMENT_BYTES];
    private final byte[] before = new byte[now.length];
    private final long[] changed = new long[CHUNK / Long.SIZE];
    private HostSegment segment = new HostSegment();
    private long counters;
    private int width;
    private int elementBytes;
    private boolean sendsAll;

    // Of the chunk.
    private int first;
    private int elements;

    // The run of evenly spaced accesses that was last located, counted from the move's first.
    private int lineFirst;
    private int lineEnd;
    private final long[] strides = new long[2];

    void run(HostSegment next, ByteBuffer arguments) {
        segment = next;
        counters = arguments.getLong(ProgramStructs.COUNTERS);
        width = segment.field(ProgramStructs.MOVE_WIDTH);
        elementBytes = segment.field(ProgramStructs.MOVE_ELEMENT_BYTES);
        long whole = arguments.getLong(ProgramStructs.WHOLE)
                + (long) segment.field(ProgramStructs.MOVE_PEER) * Integer.BYTES;
        lineEnd = 0;
        strides[Move.FROM] = segment.innermostStride(Move.FROM);
        strides[Move.TO] = segment.innermostStride(Move.TO);
        sendsAll = HostMemory.getInt(whole) != 0 || (baseline() == 0 && bits() == 0);
        for (int span = 0; span < segment.count; span += Tracked.CHUNK_SPANS) {
            first = (segment.first + span) * Tracked.SPAN;
            elements = Math.min(
                    segment.field(ProgramStructs.MOVE_ELEMENTS) - first,
                    Math.min(segment.count - span, Tracked.CHUNK_SPANS) * Tracked.SPAN);
            long entry = segment.wire + (long) span / Tracked.CHUNK_SPANS * Tracked.ENTRY_BYTES;
            switch (segment.kind) {
                case UPDATE -> update();
                case PACK -> pack(entry);
                case UNPACK -> unpack(entry);
                default -> checksum();
            }
        }
    }

    private void update() {
        boolean compares = baseline() != 0;
        if (compares || sendsAll) {
            copyAll(Move.FROM);
        }
        int changes = compares ? compare() : sendsAll ? elements : loadBits();
        if (segment.isOnWire(Move.TO)) {
            return;
        }
        if (sendsAll || (compares && changes == elements)) {
            copyAll(Move.TO);
        } else {
            for (int index = nextChange(0); index < elements; index = nextChange(index + 1)) {
                copyElement(addressOf(Move.FROM, index), addressOf(Move.TO, index));
            }
        }
        add(segment.field(ProgramStructs.MOVE_COUNTER), (long) (sendsAll ? elements : changes) * elementBytes);
    }

    /** Returns how many differ. */
    private int compare() {
        long kept = baseline() + (long) first * elementBytes;
        int bytes = elements * elementBytes;
        HostMemory.viewOf(kept).get(HostMemory.indexOf(kept), before, 0, bytes);
        System.arraycopy(now, bytes, before, bytes, words() * Long.SIZE * elementBytes - bytes);
        // Each element's top bit becomes whether it differs, and a product gathers those bits at the top.
        long low = elementBytes == 1 ? 0x7f7f7f7f7f7f7f7fL : 0x7fff7fff7fff7fffL;
        long gatherer = elementBytes == 1 ? 0x0002040810204081L : 0x0000200040008001L;
        int perLong = Long.BYTES / elementBytes;
        int changes = 0;
        for (int word = 0, at = 0; word < words(); word++) {
            long found = 0;
            for (int bit = 0; bit < Long.SIZE; bit += perLong, at += Long.BYTES) {
                long difference = (long) LONGS.get(now, at) ^ (long) LONGS.get(before, at);
                found |= (((((difference & low) + low) | difference) & ~low) * gatherer)
                        >>> (Long.SIZE - perLong)
                        << bit;
            }
            changed[word] = found;
            changes += Long.bitCount(found);
        }
        if (changes > 0) {
            HostMemory.viewOf(kept).put(HostMemory.indexOf(kept), now, 0, bytes);
        }
        storeBits();
        return changes;
    }

    private void pack(long entry) {
        int changes = sendsAll ? elements : loadBits();
        long sparseBytes = Sizes.roundUp((long) changes * (Short.BYTES + elementBytes), RECORD_ALIGNMENT);
        long denseBytes = Sizes.roundUp((long) elements * elementBytes, RECORD_ALIGNMENT);
        long offset = add(segment.segmentField(ProgramStructs.SEGMENT_COUNTER), Math.min(sparseBytes, denseBytes));
        add(segment.field(ProgramStructs.MOVE_COUNTER), Math.min(sparseBytes, denseBytes) + Tracked.ENTRY_BYTES);
        HostMemory.putInt(entry, (int) offset);
        HostMemory.putInt(entry + Integer.BYTES, sparseBytes < denseBytes ? changes : elements);
        long record = recordOf(entry);
        if (sparseBytes >= denseBytes) {
            copyAll(Move.FROM);
            HostMemory.viewOf(record).put(HostMemory.indexOf(record), now, 0, elements * elementBytes);
            return;
        }
        long values = record + (long) changes * Short.BYTES;
        for (int change = 0, index = nextChange(0); change < changes; change++, index = nextChange(index + 1)) {
            HostMemory.putShort(record + (long) change * Short.BYTES, (short) index);
            copyElement(addressOf(Move.FROM, index), values + (long) change * elementBytes);
        }
    }

    private void unpack(long entry) {
        long record = recordOf(entry);
        int changes = HostMemory.getInt(entry + Integer.BYTES);
        Arrays.fill(changed, 0);
        if (changes == elements) {
            HostMemory.viewOf(record).get(HostMemory.indexOf(record), now, 0, elements * elementBytes);
            copyAll(Move.TO);
            for (int index = 0; index < elements; index += Long.SIZE) {
                changed[index / Long.SIZE] = -1L >>> Math.max(0, index + Long.SIZE - elements);
            }
        } else {
            long values = record + (long) changes * Short.BYTES;
            for (int change = 0; change < changes; change++) {
                int index = HostMemory.getShort(record + (long) change * Short.BYTES);
                copyElement(values + (long) change * elementBytes, addressOf(Move.TO, index));
                changed[index / Long.SIZE] |= 1L << index;
            }
        }
        storeBits();
    }

    private void checksum() {
        copyAll(Move.FROM);
        long sum = 0;
        for (int index = 0; index < elements; index++) {
            int value = elementBytes == 1
                    ? now[index] & 0xff
                    : (now[2 * index] & 0xff) | (now[2 * index + 1] & 0xff) << Byte.SIZE;
            long once = (((long) first + index) << Short.SIZE | value) * 0x9e3779b97f4a7c15L;
            long twice = (once ^ once >>> 32) * 0xbf58476d1ce4e5b9L;
            sum += twice ^ twice >>> 29;
        }
        add(segment.field(ProgramStructs.MOVE_COUNTER), sum);
    }

    /** From the first array to {@link #now}, or from there to the second. */
    private void copyAll(int array) {
        for (int index = 0; index < elements; ) {
            long address = addressOf(array, index);
            int count = strides[array] == (long) width * elementBytes
                    ? Math.min(lineEnd * width - first, elements) - index
                    : width;
            if (array == Move.FROM) {
                HostMemory.viewOf(address)
                        .get(HostMemory.indexOf(address), now, index * elementBytes, count * elementBytes);
            } else {
                HostMemory.viewOf(address)
                        .put(HostMemory.indexOf(address), now, index * elementBytes, count * elementBytes);
            }
            index += count;
        }
    }

    private long addressOf(int array, int index) {
        int access = (first + index) >> Integer.numberOfTrailingZeros(width);
        if (access < lineFirst || access >= lineEnd) {
            lineFirst = access;
            lineEnd = access + segment.locatePoint(access);
        }
        return segment.at[array] + (access - lineFirst) * strides[array] + (long) (index & (width - 1)) * elementBytes;
    }

    private void copyElement(long from, long to) {
        if (elementBytes == 1) {
            HostMemory.viewOf(to)
                    .put(HostMemory.indexOf(to), HostMemory.viewOf(from).get(HostMemory.indexOf(from)));
        } else {
            HostMemory.putShort(to, HostMemory.getShort(from));
        }
    }

    /** At or after an index; past the chunk if there is none. */
    private int nextChange(int index) {
        for (int at = index; at < elements; at = (at | (Long.SIZE - 1)) + 1) {
            long rest = changed[at / Long.SIZE] >>> at;
            if (rest != 0) {
                return at + Long.numberOfTrailingZeros(rest);
            }
        }
        return elements;
    }

    /** Returns how many are set. */
    private int loadBits() {
        int changes = 0;
        for (int word = 0; word < words(); word++) {
            changed[word] = HostMemory.getLong(bits() + first / Byte.SIZE + (long) word * Long.BYTES);
            changes += Long.bitCount(changed[word]);
        }
        return changes;
    }

    private void storeBits() {
        for (int word = 0; bits() != 0 && word < words(); word++) {
            HostMemory.putLong(bits() + first / Byte.SIZE + (long) word * Long.BYTES, changed[word]);
        }
    }

    private int words() {
        return (int) Sizes.ceilDiv(elements, Long.SIZE);
    }

    private long baseline() {
        return segment.field(ProgramStructs.MOVE_BASELINE, 0);
    }

    private long bits() {
        return segment.field(ProgramStructs.MOVE_CHANGED, 0);
    }

    private long recordOf(long entry) {
        return segment.wire + segment.segmentField(ProgramStructs.SEGMENT_RECORDS) + HostMemory.getInt(entry);
    }

    /** Returns what it had before. */
    private long add(int counter, long value) {
        long address = counters + (long) counter * Long.BYTES;
        long old = HostMemory.getLong(address);
        HostMemory.putLong(address, old + value);
        return old;
    }
}
