package dev.shunt.device.internal.cuda;

import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import java.lang.System.Logger.Level;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HexFormat;
import org.bytedeco.cuda.global.nvml;
import org.bytedeco.cuda.nvml.nvmlDevice_st;
import org.bytedeco.cuda.nvml.nvmlGpuFabricInfo_t;
import org.bytedeco.javacpp.BytePointer;
import org.bytedeco.javacpp.Pointer;

/** What only the driver's management library knows. */
final class Nvml {
    private static final int UUID_BYTES = 16;
    private static final int SCRATCH_BYTES = 64;

    private Nvml() {}

    /** A GPU's NVLink cluster, and its clique there; empty if it is in none. */
    @SuppressWarnings("deprecation") // the drivers for CUDA 12.2 have only this query
    static String domainOf(String pciAddress) {
        try (Cleanup cleanup = new Cleanup()) {
            if (nvml.nvmlInit_v2() != nvml.NVML_SUCCESS) {
                return "";
            }
            cleanup.add(nvml::nvmlShutdown);
            Pointer name = NativeHeap.scratch(SCRATCH_BYTES, cleanup);
            HostMemory.write(name.address(), StandardCharsets.US_ASCII.encode(pciAddress));
            nvmlDevice_st gpu = new nvmlDevice_st();
            nvmlGpuFabricInfo_t fabric = new nvmlGpuFabricInfo_t(NativeHeap.scratch(SCRATCH_BYTES, cleanup));
            if (nvml.nvmlDeviceGetHandleByPciBusId_v2(new BytePointer(name), gpu) != nvml.NVML_SUCCESS
                    || nvml.nvmlDeviceGetGpuFabricInfo(gpu, fabric) != nvml.NVML_SUCCESS
                    || fabric.state() != nvml.NVML_GPU_FABRIC_STATE_COMPLETED) {
                return "";
            }
            byte[] cluster = new byte[UUID_BYTES];
            fabric.clusterUuid().get(cluster);
            // The switches of a single machine have a cluster of zeros.
            return Arrays.equals(cluster, new byte[UUID_BYTES])
                    ? ""
                    : HexFormat.of().formatHex(cluster) + "/" + Integer.toUnsignedString(fabric.cliqueId());
        } catch (LinkageError e) {
            System.getLogger("dev.shunt")
                    .log(
                            Level.WARNING,
                            "cannot load libnvidia-ml.so.1, so GPUs of other machines are internode"
                                    + " even in one NVLink domain");
            return "";
        }
    }
}
