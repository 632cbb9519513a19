package dev.shunt.comm.verbs;

import java.util.HexFormat;

/**
 * An entry of a port's address table.
 *
 * @param hex its 16 bytes
 */
record Gid(int index, boolean roceV2, String hex) {
    boolean isAssigned() {
        return !hex.matches("(0000|fe80)0{28}");
    }

    boolean isIpv4() {
        return hex.startsWith("0".repeat(20) + "ffff");
    }

    boolean isLinkLocal() {
        return hex.matches("fe[89ab].*") || (isIpv4() && hex.startsWith("a9fe", 24));
    }

    /** On InfiniBand, the part of its prefix that tells subnets apart. */
    int subnet() {
        return HexFormat.fromHexDigits(hex, 12, 16);
    }

    /** On InfiniBand, the LID by which other subnets reach it, or 0. */
    int floatingLid() {
        return HexFormat.fromHexDigits(hex, 8, 12);
    }

    byte[] bytes() {
        return HexFormat.of().parseHex(hex);
    }

    @Override
    public String toString() {
        return "GID " + index + " (" + (roceV2 ? "RoCE v2, " : "") + hex.replaceAll("(.{4})(?!$)", "$1:") + ")";
    }
}
