package dev.shunt.ep.kernels.internal.args;

import dev.shunt.comm.internal.memory.Window;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.stream.IntStream;

/** A lane's staging: two halves on each rank, whose size may differ between ranks. */
public final class Segment {
    private final Window window;
    private final List<Long> bytes;
    private final long[] halfBytes;
    private final Backend backend;
    private final long halvesTable;

    /** For use inside a collective. */
    public Segment(Backend backend, Window window, List<Long> bytesOfRank, Cleanup owner) {
        this.window = window;
        this.backend = backend;
        bytes = bytesOfRank;
        halfBytes = bytes.stream().mapToLong(Binding::halfOf).toArray();
        halvesTable = owner.add(backend.allocateBytes(2L * bytes.size() * Long.BYTES), Allocation::release)
                .address();
        writeTable();
    }

    /** Again, whenever a peer's part has been mapped anew. */
    public void writeTable() {
        ByteBuffer table = ByteBuffer.allocate(2 * bytes.size() * Long.BYTES).order(ByteOrder.LITTLE_ENDIAN);
        IntStream.range(0, 2 * bytes.size())
                .forEach(index -> table.putLong(half(index % bytes.size(), index / bytes.size())));
        backend.write(halvesTable, table.flip());
    }

    /** Whether every rank has as much as this. */
    public boolean holds(List<Long> bytesOfRank) {
        return IntStream.range(0, bytes.size()).allMatch(rank -> bytes.get(rank) >= bytesOfRank.get(rank));
    }

    public List<Long> bytesOfRanks() {
        return bytes;
    }

    /** This rank's. */
    public long bytes() {
        return window.bytes();
    }

    /** It belongs to the segment, so that handles of all sizes keep the halves apart. */
    public long halfBytes(int rank) {
        return halfBytes[rank];
    }

    /** The address of the half that a rank has for an operation. */
    public long half(int owner, long epoch) {
        return window.addressOf(owner) + (epoch & 1) * halfBytes[owner];
    }

    /** An array in device memory of those, as {@code [half][rank]}. */
    long halvesTable() {
        return halvesTable;
    }
}
