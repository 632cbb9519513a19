package dev.shunt.comm.internal.rendezvous;

import dev.shunt.comm.internal.Playback;
import dev.shunt.comm.internal.bootstrap.Bootstrap;
import dev.shunt.comm.internal.bootstrap.Contribution;
import dev.shunt.comm.internal.bootstrap.FailureNotice;
import dev.shunt.device.ShuntException;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;

/** For {@code ci/fuzz}: whatever comes over a connection of set-up, each end returns or gives a message. */
public final class RendezvousFuzzer {
    private static final Duration TIMEOUT = Duration.ofMillis(1);
    private static final InetSocketAddress ANY_PORT = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);

    private RendezvousFuzzer() {}

    public static void fuzzerTestOneInput(byte[] input) {
        if (input.length == 0) {
            return;
        }
        FramedSocket link =
                new FramedSocket(new Playback(ByteBuffer.wrap(input).position(1), 1 + (input[0] >> 2 & 63)));
        RendezvousId rendezvous = new RendezvousId(ANY_PORT, "secret", 2, TIMEOUT);
        try {
            switch (input[0] & 3) {
                case 0 -> exchange(BootstrapRoot.over(List.of(trusted(link))));
                case 1 -> exchange(new BootstrapClient(1, 2, new ControlChannel(0, 2, trusted(link))));
                case 2 -> {
                    new Dialer(rendezvous, link, System.nanoTime()).shakeHands(1);
                    throw new AssertionError("a root with no secret was believed");
                }
                default -> {
                    Acceptor acceptor = Acceptor.open(ANY_PORT);
                    acceptor.greet(link);
                    acceptor.admit(rendezvous, List.of(1));
                    throw new AssertionError("a rank with no secret was admitted");
                }
            }
        } catch (ShuntException | IOException e) {
            if (e.getMessage() == null) {
                throw new AssertionError("a refusal has no message", e);
            }
        }
    }

    private static FramedSocket trusted(FramedSocket link) {
        link.trust();
        return link;
    }

    private static void exchange(Bootstrap end) {
        while (true) {
            if (end.allGather(new Contribution("fuzzing", true, new byte[1]), TIMEOUT)
                            .size()
                    != 2) {
                throw new AssertionError("an exchange returned the wrong number of messages");
            }
            FailureNotice notice = end.nextNotice();
            if (notice != null && (notice.rank() >>> 1 | notice.culprit() >>> 1) != 0) {
                throw new AssertionError("a notice names no rank: " + notice);
            }
        }
    }
}
