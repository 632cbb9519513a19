package dev.shunt.comm.internal.net;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

class BacklogTest {
    private final Backlog backlog = new Backlog(3, 2);
    private final List<String> sent = new ArrayList<>();
    private long roomForStalledPeer = 3;

    @Test
    void stalledPeerHoldsUpNoOtherAndLaterGetsEverythingInOrder() {
        assertThat(backlog.accept(command(1, 10), transport)).isTrue();
        assertThat(backlog.accept(command(1, 0), transport)).isTrue();
        assertThat(backlog.accept(command(2, 10), transport)).isTrue();
        assertThat(backlog.accept(command(1, 4), transport)).as("it is full").isFalse();
        assertThat(backlog.retry(transport)).isFalse();
        assertThat(sent).containsExactly("1: 3 at 0", "2: 10 at 0");

        roomForStalledPeer = 100;
        assertThat(backlog.retry(transport)).isTrue();
        assertThat(sent).endsWith("1: 7 at 3", "1: signal");
        assertThat(backlog.isEmpty()).isTrue();
    }

    private static Command command(int peer, long bytes) {
        return new Command().to(peer).put(0, 0, 0, bytes).signal(0, bytes == 0 ? 0 : Command.NO_SIGNAL, 0);
    }

    // It always has room for a signal, so only the backlog keeps one behind its put.
    private final Transport transport = (Transport) java.lang.reflect.Proxy.newProxyInstance(
            Transport.class.getClassLoader(), new Class<?>[] {Transport.class}, (proxy, method, arguments) -> {
                Command command = (Command) arguments[0];
                int peer = command.peer;
                if (command.signals()) {
                    return sent.add(peer + ": signal");
                }
                long taken = Math.min(command.bytes, peer == 1 ? roomForStalledPeer : Long.MAX_VALUE);
                roomForStalledPeer -= peer == 1 ? taken : 0;
                if (taken > 0) {
                    sent.add(peer + ": " + taken + " at " + command.offset);
                }
                command.advance(taken);
                return command.bytes == 0;
            });
}
