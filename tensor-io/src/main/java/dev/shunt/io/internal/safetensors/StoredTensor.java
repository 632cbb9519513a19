package dev.shunt.io.internal.safetensors;

import java.util.List;

/**
 * One tensor of a file.
 *
 * @param offset of its first byte, from the start of the file's data
 */
public record StoredTensor(String name, StoredType type, List<Long> shape, long offset, long bytes) {
    /** One that has no place in a file yet. */
    public static StoredTensor of(String name, StoredType type, List<Long> shape) {
        return new StoredTensor(
                name,
                type,
                List.copyOf(shape),
                0,
                shape.stream().reduce((long) type.bits(), Math::multiplyExact) / Byte.SIZE);
    }

    @Override
    public String toString() {
        return type + shape.toString();
    }
}
