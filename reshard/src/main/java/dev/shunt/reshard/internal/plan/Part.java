package dev.shunt.reshard.internal.plan;

/**
 * A box of a global tensor, and where it lies in a local one.
 *
 * @param blocks the size of the blocks that it moves with scales for, in words; empty if it has none
 */
@SuppressWarnings("ArrayRecordComponent") // never compared or changed
public record Part(String tensor, long[] globalShape, String blocks, Cuboid box, long[] localOffset) {
    /** The local index of the first element of a part of the box. */
    public long[] localIndexOf(Cuboid inner) {
        long[] index = localOffset.clone();
        for (int back = 1; back <= Math.min(index.length, box.dimensions()); back++) {
            int dimension = box.dimensions() - back;
            index[index.length - back] += inner.from()[dimension] - box.from()[dimension];
        }
        return index;
    }

    /** In the local tensor's indices. */
    public Cuboid localBox() {
        return Cuboid.at(localOffset, View.lastOf(box.shape(), localOffset.length, 1));
    }
}
