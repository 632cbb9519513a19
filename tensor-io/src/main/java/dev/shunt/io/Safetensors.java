package dev.shunt.io;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.internal.Require;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.safetensors.SafetensorsFile;
import dev.shunt.io.internal.safetensors.SafetensorsHeader;
import dev.shunt.io.internal.safetensors.SafetensorsOutput;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.io.internal.safetensors.StoredType;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;

/**
 * Reads and writes safetensors files, such as a rank's shard of a model. Any thread may read an open one.
 *
 * <p>A file that cannot be read or written, or is damaged, gets an {@link IllegalArgumentException} that names it and
 * the cause. The format's {@code F4} is {@link DType#FP4X2} here, with half as long a last dimension.
 */
public final class Safetensors implements AutoCloseable {
    private static final int BYTES_AT_ONCE = 1 << 22;

    private final SafetensorsFile file;

    private Safetensors(SafetensorsFile file) {
        this.file = file;
    }

    /** Checks the file's header, and reads no tensor. */
    public static Safetensors open(Path path) {
        return new Safetensors(SafetensorsFile.open(Require.nonNull(path, "path")));
    }

    /** Of its tensors, in the order of its header. */
    public Set<String> names() {
        return file.tensors().keySet();
    }

    /** The text that its header carries beside the tensors. */
    public Map<String, String> metadata() {
        return file.metadata();
    }

    /** The type of a tensor. It refuses the few that have no {@link DType}. */
    public DType dtype(String name) {
        StoredTensor stored = find(name);
        if (stored.type() == StoredType.F4
                && !stored.shape().isEmpty()
                && stored.shape().get(stored.shape().size() - 1) % 2 == 0) {
            return DType.FP4X2;
        }
        return stored.type()
                .dtype()
                .orElseThrow(() -> new BadFileException(
                        file.path(), "tensor '" + name + "' is " + stored + ", which Shunt has no type for"));
    }

    /** The shape of a tensor, in elements of its {@link #dtype}. */
    public long[] shape(String name) {
        long[] shape = find(name).shape().stream().mapToLong(Long::longValue).toArray();
        if (dtype(name) == DType.FP4X2) {
            shape[shape.length - 1] /= 2;
        }
        return shape;
    }

    /**
     * Fills {@code target}, which has the type and shape of the file's tensor, and is on the stream's device.
     *
     * @apiNote Not collective. It synchronizes with the stream, and cannot be captured.
     */
    public void read(String name, Tensor target, Stream stream) {
        StoredTensor stored = find(name);
        StoredTensor wanted = describe(name, Require.nonNull(target, "target"));
        Require.nonNull(stream, "stream");
        if (stored.type() != wanted.type() || !stored.shape().equals(wanted.shape())) {
            throw new BadFileException(
                    file.path(),
                    "tensor '" + name + "' is " + stored + ", but the target is " + wanted
                            + "; allocate it with dtype(name) and shape(name)");
        }
        ByteBuffer buffer = bufferFor(target);
        for (long done = 0; done < target.bytes(); done += BYTES_AT_ONCE) {
            Tensor part = partOf(target, done, buffer);
            file.read(stored, done, buffer);
            part.copyFrom(buffer, stream);
        }
    }

    /**
     * Writes tensors of the stream's device. The file is replaced only once the new one is complete and on disk.
     *
     * @apiNote Not collective. It synchronizes with the stream, and cannot be captured.
     */
    public static void write(Path path, Map<String, Tensor> tensors, Map<String, String> metadata, Stream stream) {
        Require.nonNull(path, "path");
        Require.nonNull(stream, "stream");
        Require.noNulls(Require.nonNull(metadata, "metadata").keySet().toArray(), "the keys of metadata");
        Require.noNulls(metadata.values().toArray(), "the values of metadata");
        List<StoredTensor> stored = new ArrayList<>();
        Require.nonNull(tensors, "tensors")
                .forEach((name, tensor) -> stored.add(
                        describe(Require.nonNull(name, "a name"), Require.nonNull(tensor, "tensor " + name))));
        SafetensorsOutput.replace(path, SafetensorsHeader.layOut(stored, new TreeMap<>(metadata)), output -> {
            for (Map.Entry<String, Tensor> tensor : tensors.entrySet()) {
                ByteBuffer buffer = bufferFor(tensor.getValue());
                for (long done = 0; done < tensor.getValue().bytes(); done += BYTES_AT_ONCE) {
                    partOf(tensor.getValue(), done, buffer).copyTo(buffer, stream);
                    output.write(tensor.getKey(), done, buffer);
                }
            }
        });
    }

    private StoredTensor find(String name) {
        StoredTensor stored = file.tensors().get(Require.nonNull(name, "name"));
        if (stored == null) {
            throw new BadFileException(file.path(), "it has no tensor '" + name + "'; names() lists those that it has");
        }
        return stored;
    }

    private static StoredTensor describe(String name, Tensor tensor) {
        long[] shape = tensor.shape();
        boolean packed = tensor.dtype() == DType.FP4X2;
        if (name.equals(SafetensorsHeader.METADATA) || (packed && shape.length == 0)) {
            throw new IllegalArgumentException("safetensors cannot hold tensor '" + name + "': that name is reserved,"
                    + " or it is FP4X2 and needs a dimension");
        }
        if (packed) {
            shape[shape.length - 1] *= 2;
        }
        return StoredTensor.of(
                name,
                packed ? StoredType.F4 : StoredType.of(tensor.dtype()),
                Arrays.stream(shape).boxed().toList());
    }

    private static ByteBuffer bufferFor(Tensor tensor) {
        return ByteBuffer.allocate((int) Math.min(BYTES_AT_ONCE, tensor.bytes()));
    }

    /** The next bytes of a tensor, which the buffer is limited to. */
    private static Tensor partOf(Tensor tensor, long offset, ByteBuffer buffer) {
        int bytes = (int) Math.min(BYTES_AT_ONCE, tensor.bytes() - offset);
        buffer.clear().limit(bytes);
        return DenseTensor.viewing(DenseTensor.of(tensor).lifetime(), tensor.address() + offset, DType.UINT8, bytes);
    }

    @Override
    public void close() {
        file.close();
    }
}
