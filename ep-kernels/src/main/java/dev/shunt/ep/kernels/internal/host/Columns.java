package dev.shunt.ep.kernels.internal.host;

import dev.shunt.device.DType;
import dev.shunt.device.internal.host.Floats;

/** Turns some neighbouring elements of a row into floats and back. The order of the floats is its own. */
interface Columns {
    /** How many floats stand for that many elements. */
    default int widthOf(int count) {
        return count;
    }

    void load(long address, float[] values, int count);

    /** To the nearest that the row's type has. */
    void round(float[] values, int count);

    void store(float[] values, int count, long address);

    record InOrder(DType dtype) implements Columns {
        @Override
        public void load(long address, float[] values, int count) {
            Floats.load(dtype, address, values, count);
        }

        @Override
        public void round(float[] values, int count) {
            Floats.round(dtype, values, count);
        }

        @Override
        public void store(float[] values, int count, long address) {
            Floats.store(dtype, values, count, address);
        }
    }
}
