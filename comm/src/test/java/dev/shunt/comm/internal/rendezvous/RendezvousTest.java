package dev.shunt.comm.internal.rendezvous;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.comm.Communicator;
import dev.shunt.device.Device;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class RendezvousTest {
    private static final InetAddress LOOPBACK = InetAddress.getLoopbackAddress();

    private final ExecutorService threads = Executors.newCachedThreadPool();
    private final List<Communicator> open = new CopyOnWriteArrayList<>();
    private Duration timeout = Duration.ofSeconds(20);
    private int port;

    @BeforeEach
    void findAFreePort() throws IOException {
        try (ServerSocket probe = new ServerSocket(0, 1, LOOPBACK)) {
            port = probe.getLocalPort();
        }
    }

    @AfterEach
    void close() {
        threads.shutdownNow();
        open.forEach(Communicator::close);
    }

    @Test
    void ranksMayStartInAnyOrder() throws Exception {
        List<Future<Communicator>> early = List.of(connect(2, 3, "s"), connect(1, 3, "s"));
        Thread.sleep(100);

        assertThat(connect(0, 3, "s").get().size()).isEqualTo(3);
        assertThat(early.get(0).get().rank()).isEqualTo(2);
    }

    @Test
    void straysAndWrongSecretsNeitherStallNorEndTheJob() throws Exception {
        Future<Communicator> root = connect(0, 2, "s");
        assertThatThrownBy(connect(1, 2, "other")::get).hasMessageContaining("has another secret");
        try (Socket silent = new Socket(LOOPBACK, port);
                Socket web = new Socket(LOOPBACK, port);
                Socket partial = new Socket(LOOPBACK, port)) {
            web.getOutputStream().write("GET / HTTP/1.1\r\n\r\n".getBytes(StandardCharsets.UTF_8));
            partial.getOutputStream().write(new byte[] {ControlFrame.PROOF, 0, 0, 0, 64, 1});

            assertThat(connect(1, 2, "s").get().rank()).isEqualTo(1);
            assertThat(root.get().rank()).isZero();
            assertThat(silent.isConnected()).isTrue();
        }
    }

    @Test
    void duplicateRankIsNamedToEveryone() {
        List.of(connect(0, 3, "s"), connect(1, 3, "s"), connect(1, 3, "s"))
                .forEach(rank ->
                        assertThatThrownBy(rank::get).hasMessageContaining("two processes say that they are rank 1"));
    }

    @Test
    void rankThatIsKilledAndRestartedWhileOthersAreArrivingJoins() throws Exception {
        Future<Communicator> root = connect(0, 3, "s");
        Dialer.connect(rendezvousFor(3), 1, 0).close();

        List<Future<Communicator>> others = List.of(connect(1, 3, "s"), connect(2, 3, "s"));

        assertThat(root.get().size()).isEqualTo(3);
        assertThat(others.get(0).get().rank()).isEqualTo(1);
    }

    @Test
    void rankZeroMayBeRestartedToo() throws Exception {
        Future<Communicator> early = connect(1, 3, "s");
        Acceptor.open(new InetSocketAddress(LOOPBACK, port))
                .admit(rendezvousFor(3), List.of(1))
                .forEach(FramedSocket::close);

        List.of(connect(0, 3, "s"), connect(2, 3, "s"))
                .forEach(rank -> assertThat(rank).succeedsWithin(timeout));
        assertThat(early.get().rank()).isEqualTo(1);
    }

    @Test
    void otherWorldSizeIsNamedToBoth() {
        List.of(connect(0, 2, "s"), connect(1, 4, "s"))
                .forEach(rank -> assertThatThrownBy(rank::get).hasMessageContaining("rank 1 has a world size of 4"));
    }

    @Test
    void otherProtocolVersionIsNamed() throws Exception {
        Acceptor acceptor = Acceptor.open(new InetSocketAddress(LOOPBACK, port));
        RendezvousId rendezvous = rendezvousFor(2);
        Future<?> root = threads.submit(() -> BootstrapRoot.at(acceptor, rendezvous));
        FramedSocket link = FramedSocket.over(SocketChannel.open(rendezvous.address()));
        ControlFrame challenge = link.poll();
        while (challenge == null) {
            challenge = link.poll();
        }
        challenge.body().getLong();
        byte[] nonce = RendezvousId.nonce();
        byte[] proof = rendezvous.proof("member", challenge.take(RendezvousId.NONCE_BYTES), nonce);
        link.send(new ControlFrame(
                ControlFrame.PROOF,
                ByteBuffer.allocate(64).put(nonce).put(proof).flip()));
        link.send(new ControlFrame(ControlFrame.HELLO, ByteBuffer.allocate(12).putInt(0, 99)));

        assertThatThrownBy(root::get).hasMessageContaining("protocol version 99");
        link.close();
    }

    @Test
    void portInUseIsExplained() throws IOException {
        try (ServerSocket other = new ServerSocket(port, 1, LOOPBACK)) {
            assertThatThrownBy(connect(0, 2, "s")::get)
                    .hasMessageContainingAll("port " + other.getLocalPort(), "SHUNT_RENDEZVOUS");
        }
    }

    @Test
    void rankThatNeverStartsOrNeverCallsIsNamedToAll() throws Exception {
        timeout = Duration.ofMillis(1500);
        List.of(connect(0, 3, "s"), connect(1, 3, "s"))
                .forEach(rank -> assertThatThrownBy(rank::get).hasMessageContaining("for rank 2"));

        List<Future<Communicator>> ranks = List.of(connect(0, 3, "s"), connect(1, 3, "s"), connect(2, 3, "s"));
        ranks.get(2).get();
        List.of(
                        threads.submit(ranks.get(1).get()::barrier),
                        threads.submit(ranks.get(0).get()::barrier))
                .forEach(rank -> assertThatThrownBy(rank::get).hasMessageContaining("rank 2 did not call barrier"));
    }

    @Test
    void rankThatLeavesIsNamedWithoutWaitingOutTheDeadline() throws Exception {
        timeout = Duration.ofHours(1);
        List<Future<Communicator>> ranks = List.of(connect(0, 3, "s"), connect(1, 3, "s"), connect(2, 3, "s"));
        ranks.get(0).get();
        ranks.get(1).get();
        ranks.get(2).get().close();

        assertThatThrownBy(ranks.get(0).get()::barrier).hasMessageContaining("rank 2 has closed its communicator");
        assertThatThrownBy(ranks.get(1).get()::barrier).hasMessageContaining("rank 2 has closed its communicator");
    }

    private RendezvousId rendezvousFor(int size) {
        return new RendezvousId(new InetSocketAddress(LOOPBACK, port), "s", size, timeout);
    }

    private Future<Communicator> connect(int rank, int size, String token) {
        Communicator.Builder builder =
                Communicator.builder().rank(rank, size).token(token).timeout(timeout);
        return threads.submit(() -> {
            Communicator communicator =
                    builder.rendezvous("127.0.0.1", port).device(Device.cpu()).connect();
            open.add(communicator);
            return communicator;
        });
    }
}
