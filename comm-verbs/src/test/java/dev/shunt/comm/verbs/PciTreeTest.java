package dev.shunt.comm.verbs;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.comm.verbs.PciTree.Distance;
import dev.shunt.device.internal.environment.Settings;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** On a made-up sysfs. */
class PciTreeTest {
    private static final String SWITCH = "pci0000:10/0000:10:01.0/0000:11:00.0/";
    private static final String GPU = "0000:13:00.0";

    @TempDir
    private Path sysfs;

    @ParameterizedTest
    @CsvSource({
        SWITCH + "0000:12:01.0/0000:14:00.0, 0, PIX",
        SWITCH + "0000:12:01.0/0000:14:00.0/0000:15:00.0/0000:16:00.0, 0, PXB",
        "pci0000:10/0000:10:02.0/0000:20:00.0, 0, PHB",
        "pci0000:30/0000:30:01.0/0000:31:00.0, 0, PHB",
        "pci0000:80/0000:80:01.0/0000:81:00.0, 1, SYS"
    })
    void distanceFollowsTheBridgesBetween(String card, int node, Distance distance) throws IOException {
        addDevice(SWITCH + "0000:12:00.0/" + GPU, 0, "0x10de", "0x030200");
        Files.createSymbolicLink(
                Files.createDirectories(sysfs.resolve("class/infiniband/mlx5_0"))
                        .resolve("device"),
                addDevice(card, node, "0x15b3", "0x020700"));

        assertThat(new PciTree(sysfs, GPU).distanceTo(new Port(0, "mlx5_0", 1, true, 0, 5, 1, false, 0, List.of())))
                .isEqualTo(distance);
    }

    @Test
    void gpuIsNumberedAmongAllOfTheMachinesAndNoOtherDevice() throws IOException {
        addDevice("pci0000:80/0000:83:00.0", 1, "0x10de", "0x030200");
        addDevice("pci0000:10/" + GPU, 0, "0x10de", "0x030200");
        addDevice("pci0000:00/0000:02:00.0", 0, "0x1a03", "0x030000");
        addDevice("pci0000:00/0000:05:00.0", 0, "0x10de", "0x068000");

        assertThat(new PciTree(sysfs, GPU).gpuIndex()).hasValue(0);
        assertThat(new PciTree(sysfs, "0000:83:00.0").gpuIndex()).hasValue(1);
        assertThat(new PciTree(sysfs, "").gpuIndex()).isEmpty();
    }

    @ParameterizedTest
    @CsvSource({
        "PXB, false, UNSET, 1, true",
        "PHB, false, UNSET, 1, false",
        "PHB, true, UNSET, 1, true",
        "SYS, true, UNSET, 1, false",
        "PHB, true, NCCL_NET_GDR_C2C, 0, false",
        "SYS, false, NCCL_NET_GDR_LEVEL, SYS, true",
        "SYS, false, NCCL_NET_GDR_LEVEL, 5, true",
        "PXB, false, NCCL_NET_GDR_LEVEL, pix, false",
        "PIX, false, NCCL_NET_GDR_LEVEL, 0, false",
        "SYS, false, NCCL_TOPO_FILE, topology.xml, true"
    })
    void distantCardUsesHostMemory(Distance distance, boolean coherent, String name, String value, boolean direct) {
        assertThat(GpuDirectLevel.obstacle(distance, coherent, new Settings(Map.of(name, value)))
                        .isEmpty())
                .isEqualTo(direct);
    }

    private Path addDevice(String path, int node, String vendor, String kind) throws IOException {
        Path device = Files.createDirectories(sysfs.resolve("devices").resolve(path));
        Files.writeString(device.resolve("numa_node"), node + "\n");
        Files.writeString(device.resolve("vendor"), vendor + "\n");
        Files.writeString(device.resolve("class"), kind + "\n");
        Files.createSymbolicLink(
                Files.createDirectories(sysfs.resolve("bus/pci/devices")).resolve(device.getFileName()), device);
        return device;
    }
}
