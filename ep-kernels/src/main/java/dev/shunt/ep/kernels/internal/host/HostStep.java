package dev.shunt.ep.kernels.internal.host;

import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.comm.internal.signal.HostSignals;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.CommonArguments;
import dev.shunt.ep.kernels.internal.args.TransferFlags;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.nio.ByteBuffer;
import java.util.function.Consumer;

/** A host kernel's view of its lane in one operation. The device half is {@code ep/step.cuh}. */
public abstract class HostStep implements Consumer<ByteBuffer> {
    protected final Binding binding;
    protected final HostSignals signals;
    protected final Geometry geometry;
    protected final int rank;
    protected final int topK;
    protected final int rowBytes;
    protected final int wireBytes;
    private final boolean forwards;

    // Of the operation in progress.
    protected long header;
    protected int operation;
    protected long epoch;
    protected boolean sends;
    protected boolean completes;

    protected HostStep(Binding binding, RowFormat format) {
        this.binding = binding;
        signals = new HostSignals(binding.signals(), binding.geometry().isHighThroughput());
        geometry = binding.geometry();
        rank = binding.comm().rank();
        topK = geometry.topK();
        rowBytes = geometry.rowBytes();
        wireBytes = format.wireBytes();
        forwards = format.forwards();
    }

    protected abstract void run(ByteBuffer arguments);

    @Override
    public final void accept(ByteBuffer arguments) {
        sends = (arguments.getInt(CommonArguments.PHASES) & CommonArguments.SEND) != 0;
        completes = (arguments.getInt(CommonArguments.PHASES) & CommonArguments.COMPLETE) != 0;
        header = arguments.getLong(CommonArguments.HEADER);
        operation = arguments.getInt(CommonArguments.OPERATION);
        epoch = signals.epoch() + (sends ? 1 : 0);
        signals.pairHalves(operation, sends, arguments.getLong(CommonArguments.SPLIT_TAG));
        run(arguments);
    }

    /** Of a rank that is ready. */
    protected final long headerFrom(int source) {
        if (source == rank) {
            return header;
        }
        return isInternode(source) ? TransferFlags.STAGED : signals.headerFrom(source, epoch);
    }

    protected final long staged(int owner, long offset) {
        binding.guard().hook().working();
        return binding.segment().half(owner, epoch) + offset;
    }

    protected final long resolve(int owner, long windowOffset) {
        binding.guard().hook().working();
        return binding.comm().windows().resolve(owner, windowOffset);
    }

    /** Whether a rank that is ready lets peers write its output. */
    protected final boolean offersOutput(int peer) {
        boolean offersScales = forwards && TransferFlags.isZeroCopy(headerFrom(peer));
        return !offersScales && signals.offerFrom(peer, epoch) != WindowTable.NO_WINDOW;
    }

    /** The scales that go with a peer's zero-copy tokens, if there are any. */
    protected final long zeroCopyScales(int owner) {
        return forwards ? resolve(owner, signals.offerFrom(owner, epoch)) : 0;
    }

    protected final boolean isInternode(int peer) {
        return signals.isInternode(peer);
    }

    protected final boolean isAbsent(int peer) {
        return signals.isAbsent(peer);
    }

    /** The {@code index}th 32-bit value from an address. */
    protected static long entry(long first, long index) {
        return first + index * Integer.BYTES;
    }
}
