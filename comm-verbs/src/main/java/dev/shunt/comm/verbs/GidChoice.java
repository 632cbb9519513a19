package dev.shunt.comm.verbs;

import dev.shunt.device.internal.environment.Settings;
import java.math.BigInteger;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.util.Comparator;
import java.util.HexFormat;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.function.Predicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Chooses a port's address by NCCL's settings. */
final class GidChoice {
    private static final Pattern RANGE =
            Pattern.compile("(\\d+(?:\\.\\d+){3}|[\\p{XDigit}.]*:[\\p{XDigit}:.]*)/(\\d{1,3})");
    private static final int GID_BITS = 128;

    private GidChoice() {}

    static Optional<Gid> of(Port port, Settings settings) {
        if (!port.ethernet()) {
            long routable =
                    settings.number("NCCL_IB_ROUTABLE_FLID_GID_INDEX", 0, 255).orElse(1L);
            return at(port, routable).filter(gid -> gid.floatingLid() != 0).or(() -> port.gids().stream()
                    .findFirst());
        }
        long index = settings.number("NCCL_IB_GID_INDEX", -1, 255).orElse(-1L);
        return index >= 0 ? at(port, index) : best(port.gids(), settings);
    }

    /** The entry most likely to be routable: by its version of RoCE, then link-local ones last, then by family. */
    static Optional<Gid> best(List<Gid> table, Settings settings) {
        boolean roceV2 = settings.number("NCCL_IB_ROCE_VERSION_NUM", 1, 2).orElse(2L) == 2;
        String family = settings.text("NCCL_IB_ADDR_FAMILY").orElse("AF_INET").toUpperCase(Locale.ROOT);
        if (!family.matches("AF_INET6?")) {
            throw new IllegalArgumentException(
                    "NCCL_IB_ADDR_FAMILY must be AF_INET or AF_INET6, but is '" + family + "'");
        }
        return table.stream()
                .filter(Gid::isAssigned)
                .filter(settings.text("NCCL_IB_ADDR_RANGE")
                        .map(GidChoice::within)
                        .orElse(gid -> true))
                .min(Comparator.comparing((Gid gid) -> gid.roceV2() != roceV2)
                        .thenComparing(Gid::isLinkLocal)
                        .thenComparing(gid -> gid.isIpv4() != family.equals("AF_INET")));
    }

    private static Optional<Gid> at(Port port, long index) {
        return port.gids().stream().filter(gid -> gid.index() == index).findFirst();
    }

    private static Predicate<Gid> within(String range) {
        String refusal = "NCCL_IB_ADDR_RANGE must be an address and a prefix length, such as 10.1.0.0/16, but is '"
                + range + "'";
        Matcher parts = RANGE.matcher(range);
        if (!parts.matches()) {
            throw new IllegalArgumentException(refusal);
        }
        try {
            // In brackets it must be a literal, so nothing is looked up. A GID holds IPv4 in the same mapped form.
            boolean ipv4 = !parts.group(1).contains(":");
            byte[] address = InetAddress.getByName("[" + (ipv4 ? "::ffff:" : "") + parts.group(1) + "]")
                    .getAddress();
            int hostBits = address.length * Byte.SIZE - Integer.parseInt(parts.group(2));
            if (hostBits < 0) {
                throw new IllegalArgumentException(refusal);
            }
            String hex = (address.length * Byte.SIZE < GID_BITS ? "ffff" : "")
                    + HexFormat.of().formatHex(address);
            BigInteger network = new BigInteger(hex, 16).shiftRight(hostBits);
            return gid -> new BigInteger(gid.hex(), 16).shiftRight(hostBits).equals(network);
        } catch (UnknownHostException e) {
            throw new IllegalArgumentException(refusal, e);
        }
    }
}
