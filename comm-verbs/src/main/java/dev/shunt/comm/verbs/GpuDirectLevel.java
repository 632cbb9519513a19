package dev.shunt.comm.verbs;

import dev.shunt.comm.verbs.PciTree.Distance;
import dev.shunt.device.internal.environment.Settings;
import java.util.Locale;
import java.util.Optional;

/** How far a card may be from a GPU and still reach its memory directly. Through a CPU that is slow, or fails. */
final class GpuDirectLevel {
    private static final String VARIABLE = "NCCL_NET_GDR_LEVEL";

    private GpuDirectLevel() {}

    /** Why rows should go through host memory instead, if they should. */
    static Optional<String> obstacle(Distance distance, boolean coherentWithHost, Settings settings) {
        Distance level = settings.text(VARIABLE).map(GpuDirectLevel::parse).orElseGet(() -> {
            if (settings.text("NCCL_TOPO_FILE").isPresent()) {
                return Distance.SYS; // a virtual machine, whose PCI tree says nothing
            }
            return coherentWithHost && settings.allows("NCCL_NET_GDR_C2C") ? Distance.PHB : Distance.PXB;
        });
        return distance.compareTo(level) <= 0
                ? Optional.empty()
                : Optional.of("the card's distance from the GPU is " + distance + ", and " + VARIABLE + " allows only "
                        + level);
    }

    private static Distance parse(String text) {
        return switch (text.toUpperCase(Locale.ROOT)) {
            case "LOC", "NVL", "NVB", "C2C", "0" -> Distance.LOC;
            case "PIX", "1" -> Distance.PIX;
            case "PXB", "P2C", "PXN", "2" -> Distance.PXB;
            case "PHB", "3" -> Distance.PHB;
            default -> {
                if (text.matches("(?i)SYS|[4-9]|[1-9][0-9]+")) {
                    yield Distance.SYS;
                }
                throw new IllegalArgumentException(
                        VARIABLE + " must be LOC, PIX, PXB, PHB, SYS or a number, but is '" + text + "'");
            }
        };
    }
}
