package dev.shunt.device;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.host.ManagedTensors;
import dev.shunt.internal.Require;

/**
 * Exchanges tensors with other frameworks through DLPack, with no copy. An address here is what a Python capsule holds.
 * No call is collective, synchronizes, or allocates device memory: order the two sides' streams yourself.
 */
public final class DlPack {
    private DlPack() {}

    /**
     * Takes over a {@code DLManagedTensorVersioned}, which must be dense and row-major, on the host or a CUDA device.
     * Closing the result calls its deleter. Give Shunt a read-only one only to read.
     *
     * @throws IllegalArgumentException if Shunt has no such tensors; it is then still the caller's
     */
    public static Tensor adopt(long managedTensor) {
        return ManagedTensors.VERSIONED.adopt(managedTensor);
    }

    /** The same for the {@code DLManagedTensor} of DLPack before 1.0, as in a capsule named {@code dltensor}. */
    public static Tensor adoptLegacy(long managedTensor) {
        return ManagedTensors.LEGACY.adopt(managedTensor);
    }

    /**
     * A new {@code DLManagedTensorVersioned} that borrows a tensor of {@code device}. Its deleter frees only the
     * description, so keep the tensor open until the consumer has finished.
     */
    public static long export(Tensor tensor, Device device) {
        Require.nonNull(tensor, "tensor");
        Require.nonNull(device, "device");
        return ManagedTensors.VERSIONED.export(DenseTensor.of(tensor), Backend.of(device));
    }

    /** The same, as a {@code DLManagedTensor}. */
    public static long exportLegacy(Tensor tensor, Device device) {
        Require.nonNull(tensor, "tensor");
        Require.nonNull(device, "device");
        return ManagedTensors.LEGACY.export(DenseTensor.of(tensor), Backend.of(device));
    }
}
