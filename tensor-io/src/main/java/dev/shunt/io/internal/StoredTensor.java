package dev.shunt.io.internal;

import java.util.List;

/**
 * One tensor of a file.
 *
 * @param offset of its first byte, from the start of the file's data
 */
public record StoredTensor(String name, StoredType type, List<Long> shape, long offset, long bytes) {
    @Override
    public String toString() {
        return type + shape.toString();
    }
}
