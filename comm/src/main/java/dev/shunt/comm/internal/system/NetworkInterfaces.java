package dev.shunt.comm.internal.system;

import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.environment.Settings;
import java.net.Inet6Address;
import java.net.InetAddress;
import java.net.NetworkInterface;
import java.net.SocketException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;

/** Chooses the address at which other machines reach this one. */
public final class NetworkInterfaces {
    private static final String VARIABLE = "NCCL_SOCKET_IFNAME";

    private NetworkInterfaces() {}

    public static String choose(Settings settings) {
        Optional<String> wanted = settings.text(VARIABLE);
        Optional<String> found = wanted.isPresent()
                ? find(wanted.get())
                : find("^lo,docker,virbr,veth").or(() -> find("^=lo"));
        return found.orElseThrow(() -> new ShuntException("no network interface "
                + wanted.map(names -> "that matches '" + names + "' ").orElse("") + "has an address; set " + VARIABLE
                + " to one that the other nodes can reach"));
    }

    private static Optional<String> find(String wanted) {
        List<InetAddress> addresses = new ArrayList<>();
        try {
            List<NetworkInterface> all = Collections.list(NetworkInterface.getNetworkInterfaces());
            all.sort(Comparator.comparingInt(NetworkInterface::getIndex));
            for (NetworkInterface candidate : all) {
                if (candidate.isUp() && NameFilter.parse(wanted).accepts(candidate.getName(), NameFilter.ANY_PORT)) {
                    candidate
                            .inetAddresses()
                            .filter(address -> !address.isLinkLocalAddress())
                            .forEach(addresses::add);
                }
            }
        } catch (SocketException e) {
            throw new ShuntException("cannot list the network interfaces: " + e.getMessage(), e);
        }
        return addresses.stream()
                .min(Comparator.comparing(address -> address instanceof Inet6Address))
                .map(address -> address.getHostAddress().replaceFirst("%.*", ""));
    }
}
