package dev.shunt.comm.verbs;

import dev.shunt.device.internal.environment.Settings;

/**
 * How a queue pair reaches its peer.
 *
 * @param gidIndex -1 for no global route header
 * @param partition an index into the port's table of keys
 * @param timeout each attempt waits 4.096 µs times 2 to this power
 */
record FabricPath(
        int port,
        int mtu,
        int gidIndex,
        int peerLid,
        int trafficClass,
        int serviceLevel,
        int partition,
        int timeout,
        int retries) {
    private static final int FIELDS = 9;

    /** By NCCL's settings, defaults and rules. */
    static FabricPath between(PortChoice own, Endpoint peer, Settings settings) {
        Port port = own.port();
        boolean crossesSubnets =
                !port.ethernet() && own.gid().subnet() != peer.gid().subnet();
        boolean global = port.ethernet() || port.needsGrh() || crossesSubnets || peer.lid() == 0;
        // NCCL has -1 for unset. Soft-RoCE takes 7 retries to mean for ever.
        long trafficClass = Math.max(0, settings.number("NCCL_IB_TC", -1, 255).orElse(0L));
        long serviceLevel = Math.max(0, settings.number("NCCL_IB_SL", -1, 15).orElse(0L));
        long retries = Math.min(settings.number("NCCL_IB_RETRY_CNT", 0, 7).orElse(7L), port.isEmulated() ? 6 : 7);
        return new FabricPath(
                port.number(),
                Math.min(port.mtu(), peer.mtu()),
                global ? own.gid().index() : -1,
                crossesSubnets && peer.gid().floatingLid() != 0 ? peer.gid().floatingLid() : peer.lid(),
                port.ethernet() ? (int) trafficClass : 0,
                (int) serviceLevel,
                settings.number("NCCL_IB_PKEY", 0, 65_535).orElse(0L).intValue(),
                settings.number("NCCL_IB_TIMEOUT", 0, 31).orElse(20L).intValue(),
                (int) retries);
    }

    /** Read back from the card. */
    static FabricPath of(long pair) {
        int[] at = new int[FIELDS];
        VerbsErrors.check(Ibverbs.queryPath(pair, at), "ibv_query_qp");
        return new FabricPath(at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7], at[8]);
    }

    int[] fields() {
        return new int[] {port, mtu, gidIndex, peerLid, trafficClass, serviceLevel, partition, timeout, retries};
    }

    @Override
    public String toString() {
        return "traffic class " + trafficClass + ", service level " + serviceLevel + ", partition index " + partition
                + ", timeout " + timeout + ", " + retries + " retries, MTU " + (128 << mtu);
    }
}
