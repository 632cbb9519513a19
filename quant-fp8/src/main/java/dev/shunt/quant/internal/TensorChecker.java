package dev.shunt.quant.internal;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.Trace;

/** Checks the arguments of one kind of call. It allocates only when it throws. */
record TensorChecker(Backend device, String call) {
    void stream(Stream stream) {
        if (!device.drives(stream)) {
            throw refusal("needs an open stream of " + device);
        }
    }

    void tensor(String name, Tensor tensor, DType dtype) {
        if (tensor.dtype() != dtype) {
            throw refusal("needs " + name + " to be " + dtype + ", but got " + tensor);
        }
        if (!DenseTensor.of(tensor).use()) {
            throw Trace.error(new IllegalStateException(call + " needs " + name + ", which has been closed"));
        }
        if (!DenseTensor.of(tensor).isReachedBy(device)) {
            throw refusal("needs " + name + " to be in the memory of " + device + ", but 0x"
                    + Long.toHexString(tensor.address()) + " is not");
        }
    }

    void disjoint(String names, Tensor first, Tensor second) {
        if (DenseTensor.of(first).overlaps(second)) {
            throw refusal("needs " + names + " to be apart, but they overlap; use two buffers");
        }
    }

    IllegalArgumentException refusal(String problem) {
        return Trace.error(new IllegalArgumentException(call + " " + problem));
    }
}
