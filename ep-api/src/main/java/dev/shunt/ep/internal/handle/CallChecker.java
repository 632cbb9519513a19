package dev.shunt.ep.internal.handle;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.StridedTensor;
import dev.shunt.device.internal.Trace;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.internal.Limit;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.internal.Require;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.LongStream;
import org.jspecify.annotations.Nullable;

/** Checks the arguments of a step's calls. It allocates only when it throws. */
final class CallChecker {
    private static final long ABSENT = -1;
    private static final int MOST_WRITTEN = 5;

    private final CommunicatorImpl comm;
    private final Geometry geometry;
    private final EpConfig config;

    private final int maxTokens;
    private String call = "";
    private final List<Tensor> written = new ArrayList<>(MOST_WRITTEN);
    private final List<String> writtenNames = new ArrayList<>(MOST_WRITTEN);

    CallChecker(CommunicatorImpl comm, Geometry geometry) {
        this.comm = comm;
        this.geometry = geometry;
        config = geometry.config();
        maxTokens = geometry.roles().senderIndexOf(comm.rank()) < 0 ? 0 : geometry.maxTokens();
    }

    /** Names the call that the following checks are for. */
    void begin(String name, Stream stream) {
        call = name;
        written.clear();
        writtenNames.clear();
        if (!comm.device().drives(Require.nonNull(stream, "stream"))) {
            throw refusal("needs an open stream of " + comm.device());
        }
    }

    /** Returns the number of tokens. */
    int routing(Tensor ids, @Nullable Tensor weights) {
        if (ids.dimensions() != 2) {
            throw refusal("needs ids of shape [tokens, " + geometry.topK() + "], but got " + ids);
        }
        long batch = ids.size(0);
        capacity(batch);
        tensor("ids", ids, idType("ids", ids), batch, geometry.topK(), ABSENT);
        if (weights != null) {
            tensor("weights", weights, DType.FP32, batch, geometry.topK(), ABSENT);
        }
        return (int) batch;
    }

    /** This rank's own tokens, going out or coming back, or their weights. */
    void batch(String name, Tensor tokens, int batch, DType dtype, int length) {
        stridedBatch(name, tokens, batch, dtype, length);
        usable(name, tokens);
    }

    /** The same, for tokens that may have a stride. */
    void stridedBatch(String name, Tensor tokens, int batch, DType dtype, int length) {
        if (tokens.dimensions() == 2 && tokens.size(0) != batch) {
            capacity(tokens.size(0));
            throw refusal("got " + name + " of " + tokens.size(0) + " rows, but route was given " + batch
                    + "; slice the tensor, or route again");
        }
        shape(name, tokens, dtype, batch, length, ABSENT);
        usable(name, StridedTensor.extentOf(tokens));
        Limit.ROW_STRIDE.check(StridedTensor.strideBytesOf(tokens));
    }

    /** Checks that the tensors are those of this handle's algorithm and layout. */
    void arrangement(Received received) {
        if (received.layout() != geometry.layout()) {
            throw refusal(
                    "is on a handle of layout " + geometry.layout() + ", but got tensors for " + received.layout());
        }
        if (received.algorithm() != config.algorithm()) {
            throw refusal("is on a " + config.algorithm() + " handle, but got tensors for " + received.algorithm()
                    + "; use Received." + (geometry.isHighThroughput() ? "packed" : "expertMajor"));
        }
    }

    /** With zero-copy {@code ON}, peers must be able to read an input. */
    void inWindow(String name, Tensor input) {
        if (!geometry.stagesRows()
                && input.bytes() > 0
                && comm.windows().windowOffsetOf(input) == WindowTable.NO_WINDOW) {
            throw refusal("needs " + name + " to be in a window, since zero-copy is ON; use Communicator.allocate or"
                    + " register, or ZeroCopy.AUTO");
        }
    }

    void vector(String name, Tensor tensor, DType dtype, long length) {
        tensor(name, tensor, dtype, length, ABSENT, ABSENT);
    }

    void matrix(String name, Tensor tensor, DType dtype, long rows, long columns) {
        tensor(name, tensor, dtype, rows, columns, ABSENT);
    }

    /** For each tensor that a call writes. Refuses one that overlaps an earlier one of the same call. */
    void written(String name, Tensor tensor) {
        for (int i = 0; i < written.size(); i++) {
            if (DenseTensor.of(tensor).overlaps(written.get(i))) {
                throw refusal("writes " + writtenNames.get(i) + " and " + name + ", but they overlap; use two buffers");
            }
        }
        written.add(tensor);
        writtenNames.add(name);
    }

    /** After that, for each that it reads. */
    void read(String name, Tensor tensor) {
        for (int i = 0; i < written.size(); i++) {
            if (DenseTensor.of(tensor).overlaps(written.get(i))) {
                throw refusal("reads " + name + " while it writes " + writtenNames.get(i)
                        + ", but they overlap; use two buffers");
            }
        }
    }

    void open(String name, List<Tensor> tensors) {
        for (int i = 0; i < tensors.size(); i++) {
            open(name, tensors.get(i));
        }
    }

    void open(String name, Tensor tensor) {
        if (!DenseTensor.of(tensor).use()) {
            throw wrongState("needs " + name + ", which has been closed");
        }
    }

    String call() {
        return call;
    }

    IllegalStateException wrongState(String problem) {
        return Trace.error(new IllegalStateException("rank " + comm.rank() + ": " + call + " " + problem));
    }

    /** Returns its argument. */
    int capacity(long tokens) {
        if (tokens > 0 && maxTokens == 0) {
            throw refusal("got " + tokens + " tokens, but the group's senders are "
                    + geometry.roles().senders() + "; give it none, or add this rank to those");
        }
        if (tokens > maxTokens) {
            String owner = geometry.maxTokens() == config.maxTokens() ? "group" : "handle";
            throw refusal("got " + tokens + " tokens, but the " + owner + " was created with maxTokens="
                    + geometry.maxTokens() + "; raise it or split the batch");
        }
        return (int) tokens;
    }

    DType idType(String name, Tensor ids) {
        if (ids.dtype() != DType.INT32 && ids.dtype() != DType.INT64) {
            throw refusal("needs " + name + " to be INT32 or INT64, but got " + ids);
        }
        return ids.dtype();
    }

    void tensor(String name, Tensor tensor, DType dtype, long first, long second, long third) {
        shape(name, tensor, dtype, first, second, third);
        usable(name, tensor);
    }

    private void shape(String name, Tensor tensor, DType dtype, long first, long second, long third) {
        if (tensor.dtype() != dtype
                || tensor.dimensions() > 3
                || lengthOf(tensor, 0) != first
                || lengthOf(tensor, 1) != second
                || lengthOf(tensor, 2) != third) {
            long[] shape = LongStream.of(first, second, third)
                    .filter(length -> length != ABSENT)
                    .toArray();
            throw refusal("needs " + name + " to be " + dtype + Arrays.toString(shape) + ", but got " + tensor);
        }
    }

    void usable(String name, Tensor tensor) {
        open(name, tensor);
        if (!DenseTensor.of(tensor).isReachedBy(comm.device())) {
            throw refusal("needs " + name + " to be in the memory of " + comm.device() + ", but 0x"
                    + Long.toHexString(tensor.address()) + " is not");
        }
    }

    private static long lengthOf(Tensor tensor, int dimension) {
        return dimension < tensor.dimensions() ? tensor.size(dimension) : ABSENT;
    }

    IllegalArgumentException refusal(String problem) {
        return Trace.error(new IllegalArgumentException("rank " + comm.rank() + ": " + call + " " + problem));
    }
}
