package dev.shunt.comm.verbs;

import dev.shunt.device.ShuntException;
import java.util.List;
import java.util.Optional;
import java.util.stream.IntStream;

/** What a rank tells its peers of a port that it can use. */
record Endpoint(String name, boolean ethernet, int lid, int mtu, Gid gid) {
    static Endpoint of(PortChoice choice) {
        Port port = choice.port();
        return new Endpoint(choice.toString(), port.ethernet(), port.lid(), port.mtu(), choice.gid());
    }

    static Endpoint parse(String line) {
        String[] fields = line.split(" ", 5);
        return new Endpoint(
                fields[4],
                Boolean.parseBoolean(fields[0]),
                Integer.parseInt(fields[1]),
                Integer.parseInt(fields[2]),
                new Gid(0, false, fields[3]));
    }

    String format() {
        return ethernet + " " + lid + " " + mtu + " " + gid.hex() + " " + name;
    }

    /** One for each rank, out of those that it offers: of the first link layer of rank 0's that all ranks have. */
    static List<Endpoint> onOneLinkLayer(List<List<Endpoint>> offered) {
        int lacking = 0;
        for (Endpoint first : offered.get(0)) {
            List<Optional<Endpoint>> alike = offered.stream()
                    .map(own -> own.stream()
                            .filter(endpoint -> endpoint.ethernet == first.ethernet)
                            .findFirst())
                    .toList();
            if (!alike.contains(Optional.<Endpoint>empty())) {
                return alike.stream().map(Optional::orElseThrow).toList();
            }
            lacking = alike.indexOf(Optional.<Endpoint>empty());
        }
        Endpoint only = offered.get(lacking).get(0);
        int other = IntStream.range(0, offered.size())
                .filter(rank -> offered.get(rank).stream().noneMatch(endpoint -> endpoint.ethernet == only.ethernet))
                .findFirst()
                .orElseThrow();
        throw new ShuntException("InfiniBand and RoCE ports cannot be connected, but rank " + other + " has only "
                + offered.get(other).get(0).name + ", and rank " + lacking + " only " + only.name
                + "; set NCCL_IB_HCA to ports of one kind");
    }
}
