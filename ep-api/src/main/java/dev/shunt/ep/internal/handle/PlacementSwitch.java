package dev.shunt.ep.internal.handle;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.kernels.internal.placement.Slots;
import java.util.List;
import java.util.Map;

/** Changes the placement of handles on all ranks or on none. */
public final class PlacementSwitch {
    private PlacementSwitch() {}

    static void switchOne(AbstractHandle handle, Placement next) {
        String call = "setPlacement";
        handle.comm.beginCollective(call, Map.of("the placement", Slots.digestOf(next)));
        switchAll(call, handle.comm, List.of(handle), next, () -> {});
    }

    /** Part of a collective: refuses on all ranks if one's handles cannot take the placement now. */
    public static void checkAll(String call, CommunicatorImpl comm, List<AbstractHandle> handles, Placement next) {
        comm.collectives().together(call, () -> check(call, comm, handles, next));
    }

    /**
     * Part of a collective. {@code fillSlots} runs once all ranks have agreed, and needs no other rank, so that one
     * that is lost from then on leaves the rest alike.
     */
    public static void switchAll(
            String call, CommunicatorImpl comm, List<AbstractHandle> handles, Placement next, Runnable fillSlots) {
        try {
            checkAll(call, comm, handles, next);
        } catch (ShuntException e) {
            if (!comm.collectives().failedOnAll()) {
                stop(handles, call + " lost rank 0 as the ranks agreed, so their placements may differ");
            }
            throw e;
        }
        try (Cleanup onFailure = new Cleanup()) {
            onFailure.add(() -> stop(handles, call + " failed on this rank alone"));
            fillSlots.run();
            handles.forEach(handle -> handle.placed().set(next));
            onFailure.transfer();
        }
    }

    private static Placement check(String call, CommunicatorImpl comm, List<AbstractHandle> handles, Placement next) {
        comm.device().synchronize();
        for (AbstractHandle handle : handles) {
            handle.checkIdle(call);
            handle.placed().check(call, next);
        }
        return next;
    }

    private static void stop(List<AbstractHandle> handles, String reason) {
        for (AbstractHandle handle : handles) {
            handle.binding().guard().abort(reason);
            handle.binding().guard().suspendKernels(true); // or a graph would go on
        }
    }
}
