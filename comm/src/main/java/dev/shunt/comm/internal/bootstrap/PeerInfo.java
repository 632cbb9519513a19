package dev.shunt.comm.internal.bootstrap;

import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Backend;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;

/**
 * What a rank tells the others about itself as a communicator is made.
 *
 * @param id unique to this rank of this communicator
 * @param node what the user calls its node; empty if nothing
 * @param machine equal for ranks that can map one another's memory
 * @param nvlinkDomain equal for those that can from different machines, unless it is empty
 * @param loopback equal for ranks that reach one another at 127.0.0.1
 */
public record PeerInfo(
        String id,
        String process,
        String machine,
        String nvlinkDomain,
        String loopback,
        String node,
        String device,
        boolean cuda) {
    public static final String THIS_PROCESS = UUID.randomUUID().toString();

    private static final String VACANT = "vacant";
    private static final Map<String, Backend> BACKENDS = new ConcurrentHashMap<>();
    private static final String THIS_MACHINE = namespace("pid");
    private static final String THIS_LOOPBACK = namespace("net");

    public static PeerInfo on(Backend backend, String node) {
        BACKENDS.put(backend.identity(), backend);
        return new PeerInfo(
                UUID.randomUUID().toString(),
                THIS_PROCESS,
                THIS_MACHINE,
                backend.nvlinkDomain(),
                THIS_LOOPBACK,
                node,
                backend.identity(),
                backend.isCuda());
    }

    /** Stands in for a rank of this one's job that has no process. */
    public PeerInfo vacancyAt(int rank) {
        return new PeerInfo(VACANT, VACANT + " " + rank, VACANT, "", loopback, "", VACANT, cuda);
    }

    public boolean isVacant() {
        return id.equals(VACANT);
    }

    public static PeerInfo parse(String text) {
        List<String> fields = text.lines().toList();
        if (fields.size() != 8) {
            throw new ShuntException("a rank's greeting is garbled; every rank must run the same version of Shunt");
        }
        return new PeerInfo(
                fields.get(0),
                fields.get(1),
                fields.get(2),
                fields.get(3),
                fields.get(4),
                fields.get(5),
                fields.get(6),
                fields.get(7).equals("cuda"));
    }

    public boolean sharesLoopbackWith(PeerInfo other) {
        return loopback.equals(other.loopback);
    }

    public boolean sharesMachineWith(PeerInfo other) {
        return machine.equals(other.machine);
    }

    public boolean sharesNvlinkDomainWith(PeerInfo other) {
        return !nvlinkDomain.isEmpty() && nvlinkDomain.equals(other.nvlinkDomain);
    }

    public boolean sharesNodeWith(PeerInfo other) {
        return (sharesMachineWith(other) || sharesNvlinkDomainWith(other))
                && node.equals(other.node)
                && !isOtherSliceOf(other);
    }

    // MIG slices of one card have its PCI address, and cannot map one another's memory.
    private boolean isOtherSliceOf(PeerInfo other) {
        return sharesMachineWith(other)
                && !device.equals(other.device)
                && device.split(" ", 2)[0].equals(other.device.split(" ", 2)[0]);
    }

    public boolean sharesDeviceWith(PeerInfo other) {
        return sharesMachineWith(other) && device.equals(other.device);
    }

    /** Its device, if it is a thread of this process. */
    public Optional<Backend> backend() {
        return Optional.ofNullable(process.equals(THIS_PROCESS) ? BACKENDS.get(device) : null);
    }

    public String format() {
        return String.join("\n", id, process, machine, nvlinkDomain, loopback, node, device, cuda ? "cuda" : "cpu");
    }

    // Containers of one host share its boot id, but may each have processes and a network of their own.
    private static String namespace(String kind) {
        try {
            return Files.readString(Path.of("/proc/sys/kernel/random/boot_id")).strip() + " "
                    + Files.readSymbolicLink(Path.of("/proc/self/ns", kind));
        } catch (IOException e) {
            return THIS_PROCESS;
        }
    }
}
