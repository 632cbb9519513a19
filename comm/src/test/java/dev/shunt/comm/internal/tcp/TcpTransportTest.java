package dev.shunt.comm.internal.tcp;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.comm.internal.net.Command;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class TcpTransportTest {
    private final Cleanup cleanup = new Cleanup();
    private final Allocation memory = cleanup.add(NativeHeap.allocate(128), Allocation::release);
    private SocketChannel peer;
    private final List<String> losses = new ArrayList<>();
    private TcpTransport transport;

    @BeforeEach
    void connect() throws IOException {
        try (ServerSocketChannel listener =
                ServerSocketChannel.open().bind(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0))) {
            peer = SocketChannel.open(listener.getLocalAddress());
            SocketChannel own = listener.accept();
            own.configureBlocking(false);
            transport = new TcpTransport(
                    "loopback", 2, Map.of(1, own), (how, rank) -> losses.add(rank + ": " + how), cleanup);
            transport.register(new Region(7, memory.address(), 64, true), -1);
        }
    }

    @AfterEach
    void close() throws IOException {
        peer.close();
        transport.close();
    }

    @Test
    void frameMayArriveAByteAtATime() throws IOException {
        ByteBuffer frame = frame(7, 8, 56);
        for (int i = 0; i < frame.capacity(); i++) {
            assertThat(HostMemory.getLong(memory.address() + 56)).isZero();
            peer.write(frame.slice(i, 1));
            receive();
        }
        assertThat(HostMemory.getLong(memory.address() + 56)).isEqualTo(42);
    }

    @ParameterizedTest
    @CsvSource({"8, 57", "8, -8", "0, 64", "0, 4", "-1, 0", "2147483647, 0", "8, 9223372036854775807"})
    void frameOutsideItsRegionIsRefusedAndWritesNothing(int bytes, long offset) throws IOException {
        peer.write(frame(7, bytes, offset));

        assertThatThrownBy(this::receive).hasMessageContainingAll("rank 1", "corrupt");
        assertThat(IntStream.range(0, 16).mapToLong(word -> HostMemory.getLong(memory.address() + 8L * word)))
                .containsOnly(0L);
    }

    @Test
    void connectionCutInAFrameIsReportedAndWritesNothing() throws IOException {
        peer.write(frame(7, 8, 56).limit(Frame.HEADER_BYTES + 4));
        peer.close();
        while (losses.isEmpty()) {
            transport.progress();
        }
        assertThat(losses).containsExactly("1: it was cut in the middle of a frame");
        assertThat(HostMemory.getLong(memory.address() + 56)).isZero();
        assertThat(transport.send(new Command().to(1).put(7, 0, 0, 8)))
                .as("what is sent to it is discarded")
                .isTrue();
        assertThat(transport.isIdle()).isTrue();
    }

    @ParameterizedTest
    @ValueSource(
            ints = {1, Frame.BUFFER_BYTES - Frame.HEADER_BYTES, Frame.BUFFER_BYTES, Frame.BUFFER_BYTES + 1, 5_000_001})
    void putOfAnyLengthIsWholeBeforeItsSignal(int bytes) throws IOException {
        peer.configureBlocking(false);
        TcpTransport sender = new TcpTransport("loopback", 2, Map.of(0, peer), (how, rank) -> losses.add(how), cleanup);
        long source = NativeHeap.scratch(bytes, cleanup).address();
        long target = NativeHeap.scratch(2L * bytes, cleanup).address();
        sender.register(new Region(8, source, bytes, false), -1);
        transport.register(new Region(8, target, 2L * bytes, false), -1);
        byte[] sent = new byte[bytes];
        new Random(bytes).nextBytes(sent);
        HostMemory.write(source, ByteBuffer.wrap(sent));

        for (int copy = 0; copy < 2; ) {
            copy += sender.send(new Command()
                            .to(0)
                            .put(8, (long) copy * bytes, 0, bytes)
                            .signal(7, 0, copy + 1))
                    ? 1
                    : 0;
            sender.progress();
            transport.progress();
        }
        while (HostMemory.getLong(memory.address()) != 2) {
            sender.progress();
            transport.progress();
        }

        assertThat(HostMemory.slice(target, bytes)).isEqualTo(ByteBuffer.wrap(sent));
        assertThat(HostMemory.slice(target + bytes, bytes)).isEqualTo(ByteBuffer.wrap(sent));
        assertThat(sender.isIdle()).isTrue();
    }

    private void receive() {
        while (!transport.progress()) {
            Thread.onSpinWait();
        }
    }

    /** With no bytes, a signal. */
    private static ByteBuffer frame(int region, int bytes, long offset) {
        ByteBuffer frame = ByteBuffer.allocate(Frame.HEADER_BYTES + Long.BYTES).order(ByteOrder.LITTLE_ENDIAN);
        Command command = new Command();
        Frame.writeHeader(
                bytes == 0 ? command.signal(region, offset, 42) : command.put(region, offset, 0, bytes), frame);
        return frame.putLong(42).flip();
    }
}
