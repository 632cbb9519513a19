package dev.shunt.comm.internal.rendezvous;

import dev.shunt.comm.internal.system.NetworkInterfaces;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.environment.Settings;
import java.io.IOException;
import java.lang.System.Logger.Level;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.NetworkInterface;
import java.util.Arrays;
import java.util.UUID;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** Where a process of an elastic job listens: on a port of its own, and on the job's if it holds that. */
final class Listeners {
    private final RendezvousId job;
    private final int rank;
    private final String host;
    private final boolean rendezvousIsHere;
    private @Nullable Acceptor own;
    private @Nullable Acceptor rendezvous;

    Listeners(RendezvousId job, int rank, Settings settings) {
        this.job = job;
        this.rank = rank;
        host = RendezvousId.isLoopback(job.address()) ? "127.0.0.1" : NetworkInterfaces.choose(settings);
        rendezvousIsHere = rank == 0 || isHere(job.address());
    }

    /** A new port for each stay, so that whoever still looks for the last one finds it gone. */
    Member beginStay() {
        endStay();
        own = Acceptor.open(InetSocketAddress.createUnresolved(host, 0));
        return new Member(rank, UUID.randomUUID().toString(), own.address());
    }

    void endStay() {
        if (own != null) {
            own.close();
            own = null;
        }
    }

    boolean holdsRendezvous() {
        return rendezvous != null;
    }

    /** False if it is another machine's, or another process has it. */
    boolean takeRendezvous() {
        try {
            if (rendezvous == null && rendezvousIsHere) {
                rendezvous = Acceptor.open(job.address());
            }
        } catch (ShuntException e) {
            System.getLogger("dev.shunt").log(Level.TRACE, "another process holds the rendezvous", e);
        }
        return holdsRendezvous();
    }

    /** Passes on the connections that have proved the secret. */
    void accept(Consumer<FramedSocket> proved) {
        for (Acceptor acceptor : Arrays.asList(own, rendezvous)) {
            if (acceptor != null) {
                acceptor.serve(job, proved);
            }
        }
    }

    void close() {
        endStay();
        if (rendezvous != null) {
            rendezvous.close();
            rendezvous = null;
        }
    }

    private static boolean isHere(InetSocketAddress address) {
        InetAddress resolved = RendezvousId.resolve(address).getAddress();
        try {
            return resolved != null
                    && (resolved.isLoopbackAddress() || NetworkInterface.getByInetAddress(resolved) != null);
        } catch (IOException e) {
            return false;
        }
    }
}
