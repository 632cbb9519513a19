package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import java.util.List;

/** The bits that say how a rank makes one call. {@code ll/arguments.cuh} describes them. */
public final class Mode {
    static final int PULLED = 1;
    static final int ZERO_COPY = 2;
    static final int MARKED = 4;
    static final int DIRECT = 8;
    static final int OFFERS_OUTPUT = 16;
    static final int WANTS_MARKED = 32;
    static final int DELIVERS_OWN = 64;
    static final int WORKSPACE = 128;

    static final List<Fact> FACTS = List.of(
            new Fact("shunt::ll::Mode::kPulled", PULLED),
            new Fact("shunt::ll::Mode::kZeroCopy", ZERO_COPY),
            new Fact("shunt::ll::Mode::kMarked", MARKED),
            new Fact("shunt::ll::Mode::kDirect", DIRECT),
            new Fact("shunt::ll::Mode::kOffersOutput", OFFERS_OUTPUT),
            new Fact("shunt::ll::Mode::kWantsMarked", WANTS_MARKED),
            new Fact("shunt::ll::Mode::kDeliversOwn", DELIVERS_OWN),
            new Fact("shunt::ll::Mode::kWorkspace", WORKSPACE));

    private Mode() {}

    static boolean has(int mode, int any) {
        return (mode & any) != 0;
    }

    /** For ranks that all call alike. */
    public static RowPath pathOfDispatch(int mode) {
        if (has(mode, MARKED | DIRECT)) {
            return has(mode, MARKED) ? RowPath.MARKED : RowPath.DIRECT;
        }
        if (has(mode, ZERO_COPY)) {
            return RowPath.WINDOW;
        }
        return has(mode, PULLED) ? RowPath.PULL : RowPath.PUSH;
    }

    /** Likewise, after a dispatch in {@code dispatchMode}. */
    public static RowPath pathOfCombine(int mode, int dispatchMode) {
        if (has(dispatchMode, WANTS_MARKED)) {
            return RowPath.MARKED;
        }
        return has(mode, ZERO_COPY) ? RowPath.WINDOW : RowPath.STAGED;
    }
}
