package dev.shunt.ep.kernels.internal.shape;

import java.util.List;

/** What a lane can be doing. Ranks tell each other which they are in, and on which handle, as one number. */
public enum Operation {
    DISPATCH("dispatch"),
    COMBINE("combine"),
    ROUTE("route"),
    DISPATCH_BACKWARD("dispatchBackward"),
    COMBINE_BACKWARD("combineBackward"),
    WEIGHT_GRADIENTS("combineBackward"),
    SCALED_DISPATCH_BACKWARD("dispatchBackward with scales"),
    GIVEN_WEIGHTS("combine with weights");

    private static final List<Operation> ALL = List.of(values());

    private final String call;

    Operation(String call) {
        this.call = call;
    }

    /** Whether its rows go out to the experts. */
    public boolean dispatches() {
        return this == DISPATCH || this == DISPATCH_BACKWARD || this == SCALED_DISPATCH_BACKWARD;
    }

    public int onHandle(int handle) {
        return ALL.size() * handle + ALL.indexOf(this);
    }

    public static Operation of(long number) {
        return ALL.get(Math.floorMod(number, ALL.size()));
    }

    public static long handleOf(long number) {
        return number / ALL.size();
    }

    @Override
    public String toString() {
        return call;
    }
}
