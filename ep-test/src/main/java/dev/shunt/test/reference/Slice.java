package dev.shunt.test.reference;

import java.util.Arrays;

/**
 * A box of a global tensor, in a local one. Both offsets are of its first element, and dimensions match from the last.
 */
@SuppressWarnings("ArrayRecordComponent") // never compared or changed
public record Slice(GlobalTensor tensor, long[] offset, long[] shape, long[] localOffset) {
    /** What PyTorch's DTensor gives the rank at a row-major index of a mesh. A placement is a dimension, or -1. */
    public static Slice ofMesh(GlobalTensor tensor, int[] mesh, int[] placements, int index) {
        long[] offset = new long[tensor.shape().length];
        long[] shape = tensor.shape().clone();
        for (int axis = 0; axis < mesh.length; axis++) {
            int coordinate =
                    index / Arrays.stream(mesh, axis + 1, mesh.length).reduce(1, Math::multiplyExact) % mesh[axis];
            int dimension = placements[axis];
            if (dimension >= 0) {
                long piece = (shape[dimension] + mesh[axis] - 1) / mesh[axis];
                long left = shape[dimension];
                for (int earlier = 0; earlier < coordinate; earlier++) {
                    offset[dimension] += Math.min(piece, left);
                    left -= Math.min(piece, left);
                }
                shape[dimension] = Math.min(piece, left);
            }
        }
        return new Slice(tensor, offset, shape, new long[shape.length]);
    }

    /** Some indices of the first dimension, and all of the others. */
    public static Slice ofRows(GlobalTensor tensor, long first, long count, long... localOffset) {
        long[] offset = new long[tensor.shape().length];
        long[] shape = tensor.shape().clone();
        offset[0] = first;
        shape[0] = count;
        return new Slice(tensor, offset, shape, localOffset);
    }

    /** Calls {@code action} for this slice's elements in the line through {@code index} along a local dimension. */
    public void forEachInLine(long seed, long[] index, int along, Visitor action) {
        long first = 0;
        long step = 0;
        long count = 1;
        long stride = 1;
        for (int back = 1; back <= Math.max(index.length, shape.length); back++) {
            int local = index.length - back;
            int global = shape.length - back;
            long length = global < 0 ? 1 : shape[global];
            long within = local < 0 || local == along ? 0 : index[local] - localOffset[local];
            if (within < 0 || within >= length) {
                return;
            }
            if (local == along) {
                count = length;
                step = stride;
            }
            if (global >= 0) {
                first += (offset[global] + within) * stride;
                stride *= tensor.shape()[global];
            }
        }
        int start = index.length == 0 ? 0 : (int) localOffset[along];

        for (int i = 0; i < count; i++) {
            action.accept(start + i, tensor.bitsAt(seed, first + i * step));
        }
    }

    /** Takes an element's place in its line, and its bits. */
    public interface Visitor {
        void accept(int place, long bits);
    }
}
