package dev.shunt.comm.verbs;

import static java.util.Objects.requireNonNull;

import dev.shunt.device.internal.Backend;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import java.util.OptionalInt;
import java.util.stream.Stream;

/** Where a GPU and the cards are, by the paths that Linux gives PCI devices under {@code sysfs}. */
record PciTree(Path sysfs, String gpuAddress) {
    /** In NCCL's words, nearest first. */
    enum Distance {
        /** Nothing is this near. */
        LOC,
        /** Under one switch. */
        PIX,
        /** Through several, but not the CPU. */
        PXB,
        /** Through one CPU. */
        PHB,
        /** Between CPUs, or unknown. */
        SYS
    }

    // A switch is two bridges: its upstream port, and one for each link down.
    private static final int BELOW_ONE_SWITCH = 2;

    static PciTree of(Backend backend) {
        return new PciTree(Path.of("/sys"), backend.pciAddress().toLowerCase(Locale.ROOT));
    }

    Distance distanceTo(Port port) {
        try {
            Path card = sysfs.resolve(Path.of("class/infiniband", port.name(), "device"))
                    .toRealPath();
            Path gpu = devices().resolve(gpuAddress).toRealPath();
            Path shared = card;
            while (!gpu.startsWith(shared)) {
                shared = requireNonNull(shared.getParent());
            }
            if (String.valueOf(shared.getFileName()).matches("\\p{XDigit}+:\\p{XDigit}{2}:\\p{XDigit}{2}\\.\\d")) {
                int below = Math.max(card.getNameCount(), gpu.getNameCount()) - shared.getNameCount();
                return below <= BELOW_ONE_SWITCH ? Distance.PIX : Distance.PXB;
            }
            return read(card, "numa_node").equals(read(gpu, "numa_node")) ? Distance.PHB : Distance.SYS;
        } catch (IOException e) {
            return Distance.SYS;
        }
    }

    /** How many of the machine's GPUs come before this one, whichever of them this process may use. */
    OptionalInt gpuIndex() {
        try (Stream<Path> all = Files.list(devices())) {
            int index = all.filter(PciTree::isGpu)
                    .sorted()
                    .toList()
                    .indexOf(devices().resolve(gpuAddress));
            return index < 0 ? OptionalInt.empty() : OptionalInt.of(index);
        } catch (IOException e) {
            return OptionalInt.empty();
        }
    }

    private Path devices() {
        return sysfs.resolve("bus/pci/devices");
    }

    private static boolean isGpu(Path device) {
        try {
            return read(device, "vendor").equals("0x10de")
                    && read(device, "class").startsWith("0x03");
        } catch (IOException e) {
            return false;
        }
    }

    private static String read(Path device, String attribute) throws IOException {
        return Files.readString(device.resolve(attribute)).strip();
    }
}
