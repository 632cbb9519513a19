package dev.shunt.test.suite.elastic;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.rendezvous.Acceptor;
import dev.shunt.device.internal.environment.Settings;
import java.nio.charset.StandardCharsets;

/** Lets a case make elastic jobs of its ranks. */
public final class ElasticJobs {
    private ElasticJobs() {}

    /** Collective: for one at a free port. */
    public static Communicator.Builder builder(Communicator world, int ranksPerNode) {
        CommunicatorImpl comm = CommunicatorImpl.of(world);
        byte[] address = comm.collectives()
                .gather("the case", () -> {
                    try (Acceptor free = Acceptor.openFor(comm.topology().members(), Settings.ofEnvironment())) {
                        return free.address().getBytes(StandardCharsets.UTF_8);
                    }
                })
                .get(0);
        return Communicator.builder()
                .rank(world.rank(), world.size())
                .device(world.device())
                .ranksPerNode(ranksPerNode)
                .token(comm.topology().commId())
                .variable("SHUNT_TRANSPORT", "tcp")
                .variable("SHUNT_RENDEZVOUS", new String(address, StandardCharsets.UTF_8))
                .elastic();
    }
}
