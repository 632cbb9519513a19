package dev.shunt.test.machines;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.cuda.Driver;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import org.bytedeco.cuda.cudart.CUctx_st;
import org.bytedeco.cuda.cudart.CUmemAccessDesc_v1;
import org.bytedeco.cuda.cudart.CUmemAllocationProp_v1;
import org.bytedeco.cuda.global.cudart;

/** One rank of a scenario of {@link StandInDriverTest}. A GPU's addresses are the host's here. */
public final class StandInRankMain {
    private static final long PAGE = 2 << 20;
    private static final EpConfig CONFIG = EpConfig.lowLatency()
            .experts(4)
            .topK(2)
            .hidden(4096)
            .maxTokens(1024)
            .build();

    private StandInRankMain() {}

    public static void main(String[] arguments) {
        switch (arguments[0]) {
            case "refusal" ->
                System.out.println(catchThrowable(() -> Device.cuda(0)).getMessage());
            case "contexts" -> contexts();
            default -> {
                try (Communicator comm =
                        Communicator.builder().device(Device.cuda(0)).connect()) {
                    if (arguments[0].equals("nodes")) {
                        System.out.println(CommunicatorImpl.of(comm).topology().nodeOfRank());
                    } else {
                        registerPieces(comm);
                        sleep(comm);
                        System.out.println("passed");
                    }
                    comm.barrier();
                }
            }
        }
    }

    private static void contexts() {
        Device.cuda(0);
        long callers = currentContext();
        Device second = Device.cuda(1);
        try (Communicator comm = Communicator.local(1, second).get(0);
                EpGroup group = EpGroup.create(comm, CONFIG);
                Stream own = second.newStream();
                Tensor ids = second.allocate(DType.INT32, 1, 2);
                Tensor tokens = second.allocate(DType.BF16, 1, 4096)) {
            EpHandle handle = group.newHandle(Layout.RANK_MAJOR);
            Received received = handle.allocateReceived();
            for (Stream stream : List.of(own, Stream.wrap(own.handle()), Stream.wrap(second, 0))) {
                ids.copyFrom(ByteBuffer.allocate(8), stream);
                handle.route(ids, stream);
                handle.dispatch(Tensor.wrap(tokens.address(), DType.BF16, 1, 4096), received, stream);
                stream.synchronize();
                assertThat(currentContext()).isEqualTo(callers);
            }
            assertThatThrownBy(() -> handle.route(ids, Stream.wrap(0))).hasMessageContaining("cuda:1");
            assertThatThrownBy(() -> Stream.wrap(Device.cuda(0), own.handle()))
                    .hasMessageContaining("belongs to cuda:1");
            assertThatThrownBy(() -> Stream.wrap(second, 0).capture(() -> {}))
                    .hasMessageContaining("default stream cannot be captured");
            group.sleep();
            group.wake();
        }
        assertThat(currentContext()).isEqualTo(callers);
        System.out.println("passed");
    }

    /** As PyTorch's expandable segments are. */
    private static void registerPieces(Communicator comm) {
        boolean fabric = !Backend.of(comm.device()).nvlinkDomain().isEmpty();
        long address =
                pieces(fabric ? cudart.CU_MEM_HANDLE_TYPE_FABRIC : cudart.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
                        + PAGE / 2;
        try (Tensor window = comm.register(Tensor.wrap(address, DType.UINT8, 2 * PAGE))) {
            checkShared(comm, window, 1);
        }
        Tensor unshareable = Tensor.wrap(pieces(cudart.CU_MEM_HANDLE_TYPE_NONE), DType.UINT8, PAGE);
        assertThatThrownBy(() -> comm.register(unshareable)).hasMessageContaining("no shareable handle type");
    }

    private static void sleep(Communicator comm) {
        Backend gpu = Backend.of(comm.device());
        long free = gpu.freeBytes();
        EpGroup group = EpGroup.create(comm, CONFIG);
        Received received = group.newHandle(Layout.EXPERT_MAJOR).allocateReceived();
        Tensor rows = received.tokens();
        long held = group.stagingBytes() + rows.bytes();
        long freeAwake = gpu.freeBytes();
        long mappedAwake = mappedBytes();
        checkShared(comm, rows, 2);

        group.sleep();
        assertThat(gpu.freeBytes() - freeAwake).isGreaterThan(held - PAGE);
        assertThat(mappedAwake - mappedBytes())
                .as("this rank's pages and its peer's")
                .isGreaterThan(2 * (held - PAGE));
        HostMemory.putLong(rows.address() + rows.bytes() - Long.BYTES, 0); // a stray kernel must not fault

        try (Tensor weights = gpu.allocate(DType.UINT8, comm.rank() == 1 ? gpu.freeBytes() - held / 2 : 1)) {
            assertThatThrownBy(group::wake).hasMessageContaining("out of memory");
            assertThatThrownBy(group::checkErrors).hasMessageContaining("call wake first");
        }
        group.wake();
        checkShared(comm, rows, 3);

        received.close();
        group.close();
        comm.barrier();
        assertThat(gpu.freeBytes()).as("all but the placeholder is free").isGreaterThanOrEqualTo(free - PAGE);
    }

    private static void checkShared(Communicator comm, Tensor window, long value) {
        WindowTable windows = CommunicatorImpl.of(comm).windows();
        long peers = windows.addressOf(1 - comm.rank(), windows.windowOffsetOf(window));
        long last = window.bytes() - Long.BYTES;
        HostMemory.putLong(peers, value);
        HostMemory.putLong(peers + last, -value);
        comm.barrier();
        assertThat(List.of(HostMemory.getLong(window.address()), HostMemory.getLong(window.address() + last)))
                .containsExactly(value, -value);
        comm.barrier();
    }

    private static long pieces(int handleType) {
        long[] address = new long[1];
        long[] handle = new long[1];
        CUmemAllocationProp_v1 properties = new CUmemAllocationProp_v1()
                .type(cudart.CU_MEM_ALLOCATION_TYPE_PINNED)
                .requestedHandleTypes(handleType);
        properties.location().type(cudart.CU_MEM_LOCATION_TYPE_DEVICE).id(0);
        Driver.check(cudart.cuMemAddressReserve(address, 3 * PAGE, 0, 0, 0), "cuMemAddressReserve");
        for (int piece = 0; piece < 3; piece++) {
            Driver.check(cudart.cuMemCreate(handle, PAGE, properties, 0), "cuMemCreate");
            Driver.check(cudart.cuMemMap(address[0] + piece * PAGE, PAGE, 0, handle[0], 0), "cuMemMap");
        }
        Driver.check(cudart.cuMemSetAccess(address[0], 3 * PAGE, new CUmemAccessDesc_v1(), 1), "cuMemSetAccess");
        return address[0];
    }

    /** Of all pages that this process has a descriptor for, and so keeps. */
    private static long mappedBytes() {
        return Arrays.stream(new File("/proc/self/fd").listFiles())
                .map(descriptor -> {
                    try {
                        return descriptor.getCanonicalFile();
                    } catch (IOException e) {
                        throw new UncheckedIOException(e);
                    }
                })
                .filter(file -> file.getPath().startsWith(System.getenv("STAND_IN_FOLDER")))
                .distinct()
                .mapToLong(File::length)
                .sum();
    }

    private static long currentContext() {
        CUctx_st context = new CUctx_st();
        Driver.check(cudart.cuCtxGetCurrent(context), "cuCtxGetCurrent");
        return context.address();
    }
}
