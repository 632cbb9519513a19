package dev.shunt.comm.verbs;

import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;

/**
 * An active port of an RDMA card.
 *
 * @param device the card's index in libibverbs's list
 * @param mtu as libibverbs numbers them, larger being larger
 * @param needsGrh whether even packets within its InfiniBand subnet need a global route header
 * @param gids those of its table that could be read
 */
record Port(
        int device,
        String name,
        int number,
        boolean ethernet,
        int lid,
        int mtu,
        long maxMessageBytes,
        boolean needsGrh,
        int megabitsPerSecond,
        List<Gid> gids) {
    // By the bit that libibverbs sets.
    private static final int[] LANES = {1, 4, 8, 12, 2};
    private static final int[] LANE_MEGABITS = {2500, 5000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000};

    static int speedOf(int widthBit, int speedBit) {
        return byBit(LANES, widthBit) * byBit(LANE_MEGABITS, speedBit);
    }

    private static int byBit(int[] values, int bit) {
        return bit == 0 ? 0 : values[Math.min(Integer.numberOfTrailingZeros(bit), values.length - 1)];
    }

    /** Soft-RoCE. */
    boolean isEmulated() {
        return name.startsWith("rxe");
    }

    static List<Port> findActive() {
        List<Port> ports = new ArrayList<>();
        for (int device = 0; ; device++) {
            long context = Ibverbs.openDevice(device);
            if (context == -Ibverbs.ENODEV) {
                return ports;
            }
            if (context > 0) { // a container may be allowed only some of the cards
                addPorts(ports, device, context);
                Ibverbs.closeDevice(context);
            }
        }
    }

    private static void addPorts(List<Port> ports, int device, long context) {
        for (int number = 1; number <= Ibverbs.portCount(context); number++) {
            long[] facts = new long[9];
            if (Ibverbs.queryPort(context, number, facts) < 0 || facts[0] == 0) {
                continue;
            }
            List<Gid> gids = new ArrayList<>();
            for (int index = 0; index < facts[5]; index++) {
                byte[] raw = new byte[16];
                int type = Ibverbs.queryGid(context, number, index, raw);
                if (type >= 0) {
                    gids.add(new Gid(index, type == 1, HexFormat.of().formatHex(raw)));
                }
            }
            ports.add(new Port(
                    device,
                    Ibverbs.deviceName(context),
                    number,
                    facts[1] != 0,
                    (int) facts[2],
                    (int) facts[3],
                    facts[4],
                    facts[6] != 0,
                    speedOf((int) facts[7], (int) facts[8]),
                    gids));
        }
    }

    @Override
    public String toString() {
        return name + ":" + number + (ethernet ? " (RoCE)" : " (InfiniBand)");
    }
}
