package dev.shunt.comm.internal.nccl;

import dev.shunt.comm.internal.net.Network;
import dev.shunt.comm.internal.net.TransportContext;
import dev.shunt.comm.internal.net.TransportProvider;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.environment.Settings;
import java.util.Optional;

/** Reaches internode peers over any fabric that NCCL, or a drop-in replacement, drives. */
public final class NcclProvider implements TransportProvider {
    @Override
    public String name() {
        return "nccl";
    }

    @Override
    public Optional<String> obstacle(Backend backend, Settings settings) {
        if (!backend.isCuda()) {
            return Optional.of("it moves only GPU memory, and this rank is on the host");
        }
        try {
            Nccl.load();
            return Optional.empty();
        } catch (ShuntException e) {
            return Optional.of(String.valueOf(e.getMessage()));
        }
    }

    @Override
    public String describe(Backend backend, Settings settings) {
        return Nccl.load();
    }

    @Override
    public Network start(TransportContext context, String call) {
        if (context.topology().elasticId().isPresent()) {
            throw new ShuntException("NCCL cannot go on without a rank, as an elastic job must");
        }
        return context.collectives().together(call, () -> {
            if (context.topology().ranksOnDevice() > 1
                    && context.settings().text("NCCL_HOSTID").isEmpty()) {
                throw new ShuntException(
                        "NCCL refuses ranks that share a GPU, unless each process has its own NCCL_HOSTID");
            }
            return new NcclNetwork(context);
        });
    }
}
