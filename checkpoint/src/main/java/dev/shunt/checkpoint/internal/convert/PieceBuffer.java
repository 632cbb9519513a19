package dev.shunt.checkpoint.internal.convert;

import dev.shunt.checkpoint.internal.model.Checkpoint;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.io.internal.safetensors.SafetensorsOutput;
import java.io.IOException;
import java.nio.ByteBuffer;

/** Native memory for a box of one tensor, with its counterpart on a GPU if the work is done there. It only grows. */
final class PieceBuffer implements AutoCloseable {
    private final Stream stream;
    private final Device device;
    private final Cleanup memory = new Cleanup();
    private long capacity;
    private long onHost;
    private long onDevice;

    private Pieces.Box box = new Pieces.Box(0, 0, 0, 0, 0);
    private DType dtype = DType.UINT8;

    /** Reads or writes a stretch of a tensor. */
    interface Access {
        void run(long offset, ByteBuffer bytes) throws IOException;
    }

    PieceBuffer(Device device, Stream stream) {
        this.device = device;
        this.stream = stream;
    }

    /** Makes room for a box, and returns it as a tensor of the device. */
    Tensor hold(Pieces.Box next, DType type) {
        box = next;
        dtype = type;
        if (bytes() > capacity) {
            memory.close();
            capacity = bytes();
            onHost = memory.add(Device.cpu().allocate(DType.UINT8, capacity), Tensor::close)
                    .address();
            onDevice = device.isCuda()
                    ? memory.add(device.allocate(DType.UINT8, capacity), Tensor::close)
                            .address()
                    : onHost;
        }
        return tensor();
    }

    long hostAddress() {
        return onHost;
    }

    void read(Checkpoint.Entry entry) throws IOException {
        forEachStretch((offset, bytes) -> entry.file().read(entry.tensor(), offset, bytes));
        if (device.isCuda()) {
            tensor().copyFrom(view(0, bytes()), stream);
        }
    }

    void write(SafetensorsOutput file, String name) throws IOException {
        if (device.isCuda()) {
            tensor().copyTo(view(0, bytes()), stream);
        }
        forEachStretch((offset, bytes) -> file.write(name, offset, bytes));
    }

    private void forEachStretch(Access access) throws IOException {
        int stretches = box.columns() == box.pitch() ? 1 : box.rows();
        long length = bytes() / stretches;
        for (int stretch = 0; stretch < stretches; stretch++) {
            access.run((box.first() + stretch * box.pitch()) * dtype.bytes(), view(stretch * length, length));
        }
    }

    private Tensor tensor() {
        return Tensor.wrap(onDevice, dtype, box.matrices(), box.rows(), box.columns());
    }

    private long bytes() {
        return box.elements() * dtype.bytes();
    }

    private ByteBuffer view(long offset, long length) {
        return HostMemory.slice(onHost + offset, (int) length);
    }

    @Override
    public void close() {
        memory.close();
    }
}
