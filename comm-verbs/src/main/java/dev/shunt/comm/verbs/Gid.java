package dev.shunt.comm.verbs;

import java.util.Comparator;
import java.util.List;
import java.util.Optional;

/**
 * An entry of a port's address table.
 *
 * @param hex its 16 bytes
 */
record Gid(int index, boolean roceV2, String hex) {
    /** The entry most likely to be routable: RoCE v2 before v1, and IPv4, then IPv6, then link-local addresses. */
    static Optional<Gid> best(List<Gid> table) {
        return table.stream()
                .filter(gid -> !gid.hex.matches("(0000|fe80)0{28}"))
                .min(Comparator.comparing((Gid gid) -> !gid.roceV2)
                        .thenComparing(Gid::isLinkLocal)
                        .thenComparing(gid -> !gid.isIpv4()));
    }

    private boolean isIpv4() {
        return hex.startsWith("0".repeat(20) + "ffff");
    }

    private boolean isLinkLocal() {
        return hex.matches("fe[89ab].*") || (isIpv4() && hex.startsWith("a9fe", 24));
    }

    @Override
    public String toString() {
        return "GID " + index + " (" + (roceV2 ? "RoCE v2, " : "") + hex.replaceAll("(.{4})(?!$)", "$1:") + ")";
    }
}
