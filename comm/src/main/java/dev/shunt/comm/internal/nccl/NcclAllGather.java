package dev.shunt.comm.internal.nccl;

import static dev.shunt.comm.internal.nccl.Nccl.check;

import dev.shunt.comm.Communicator.AllGather;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.ContextScope;
import dev.shunt.device.internal.cuda.CudaDevices;
import dev.shunt.device.internal.host.NativeHeap;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import org.bytedeco.cuda.cudart.CUstream_st;
import org.bytedeco.cuda.global.nccl;
import org.bytedeco.cuda.nccl.ncclComm;

/** An all-gather over the caller's {@code ncclComm_t}. */
public final class NcclAllGather implements AllGather {
    private final ncclComm communicator;
    private final int[] rank = new int[1];
    private final int[] size = new int[1];
    private final Device device;

    public NcclAllGather(long handle) {
        if (handle == 0) {
            throw new IllegalArgumentException("the ncclComm_t is null");
        }
        CudaDevices.count();
        Nccl.load();
        communicator = new ncclComm(NativeHeap.pointerTo(handle));
        int[] ordinal = new int[1];
        check(nccl.ncclCommUserRank(communicator, rank), "ncclCommUserRank");
        check(nccl.ncclCommCount(communicator, size), "ncclCommCount");
        check(nccl.ncclCommCuDevice(communicator, ordinal), "ncclCommCuDevice");
        device = Device.cuda(ordinal[0]);
    }

    public int rank() {
        return rank[0];
    }

    public int size() {
        return size[0];
    }

    public Device device() {
        return device;
    }

    @Override
    public List<byte[]> exchange(byte[] message) {
        try (ContextScope scope = Backend.of(device).bind();
                Stream stream = device.newStream();
                Tensor all = device.allocate(DType.UINT8, size(), message.length)) {
            Tensor own = all.slice(rank(), rank() + 1L);
            own.copyFrom(ByteBuffer.wrap(message), stream);
            CUstream_st on = new CUstream_st(NativeHeap.pointerTo(stream.handle()));
            check(
                    nccl.ncclAllGather(
                            NativeHeap.pointerTo(own.address()),
                            NativeHeap.pointerTo(all.address()),
                            message.length,
                            nccl.ncclUint8,
                            communicator,
                            on),
                    "ncclAllGather");
            List<byte[]> messages = new ArrayList<>();
            for (int peer = 0; peer < size(); peer++) {
                messages.add(new byte[message.length]);
                all.slice(peer, peer + 1L).copyTo(ByteBuffer.wrap(messages.get(peer)), stream);
            }
            return messages;
        }
    }
}
