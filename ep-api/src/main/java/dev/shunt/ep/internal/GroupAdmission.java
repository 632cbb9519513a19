package dev.shunt.ep.internal;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.Rejoinable;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.internal.handle.GroupState;
import dev.shunt.ep.internal.handle.HandlePlacement;
import dev.shunt.ep.internal.handle.Lane;
import dev.shunt.ep.kernels.internal.placement.Slots;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.io.ByteArrayOutputStream;
import java.nio.ByteBuffer;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** A group's part in each admission of an elastic communicator. */
record GroupAdmission(GroupState group, Map<String, ?> agreed, Masking masking, List<Lane> lanes, HandleFactory handles)
        implements Rejoinable {
    @Override
    public Map<String, ?> settings() {
        Map<String, Object> settings = new LinkedHashMap<>(agreed);
        // A group that sleeps has no pages to map, so it matches no other.
        settings.put(
                "sleeping",
                group.lifetime().isAsleep() ? "asleep on rank " + group.comm().rank() : "awake");
        settings.put(
                "the open handles",
                handles.open().stream().map(HandleFactory.Made::id).toList());
        for (HandleFactory.Made made : handles.open()) {
            Geometry geometry = made.handle().geometry();
            AgreedSettings.of(geometry.config(), geometry.handle())
                    .forEach((name, value) -> settings.put(name + " for handle " + made.id(), value));
        }
        settings.put("the staging", lanes.stream().map(Lane::describeMemory).toList());
        return settings;
    }

    @Override
    public boolean hasMasked() {
        return masking.hasMasked();
    }

    @Override
    public void restart(String call, Set<Integer> newcomers) {
        CommunicatorImpl comm = group.comm();
        masking.restart(call, lanes);
        handles.agreeOnCount(call);
        List<HandlePlacement> placed =
                handles.open().stream().map(made -> made.handle().placed()).toList();
        List<Integer> present = comm.topology().presentRanks();
        int informed = present.stream()
                .filter(rank -> !newcomers.contains(rank))
                .findFirst()
                .orElse(present.get(0));
        ByteBuffer theirs = ByteBuffer.wrap(comm.collectives()
                .gather(call, () -> comm.rank() == informed && !newcomers.isEmpty() ? toBytes(placed) : new byte[0])
                .get(informed));
        comm.collectives().together(call, () -> {
            for (HandlePlacement handle : placed) {
                Placement served = newcomers.isEmpty() ? handle.current() : Slots.read(theirs, handle.current());
                handle.set(served.without(newcomers).without(handle.vacantRanks()));
            }
            return call;
        });
    }

    private static byte[] toBytes(List<HandlePlacement> placed) {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        placed.forEach(handle -> bytes.writeBytes(Slots.toBytes(handle.current())));
        return bytes.toByteArray();
    }
}
