package dev.shunt.device.internal.jit;

import java.io.IOException;
import java.lang.System.Logger.Level;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Compiled kernels on disk. Any number of processes may share a directory with no lock: an entry appears by an atomic
 * rename, and one that fails its checksum is compiled again.
 *
 * <pre>
 * | SHA-256 of the key and the rest (32) | symbol's length (4) | symbol | cubin |
 * </pre>
 */
public final class KernelCache {
    private static final int DIGEST_BYTES = 32;
    private static final long MAX_ENTRY_BYTES = 64 << 20;
    private static final Set<Path> WARNED = ConcurrentHashMap.newKeySet();

    private final Path directory;
    private volatile @Nullable IOException writeFailure;

    public KernelCache(Path directory) {
        this.directory = directory;
    }

    /** Why an entry could not be written, if one could not. That is only a warning to those who need the kernel. */
    public Optional<IOException> writeFailure() {
        return Optional.ofNullable(writeFailure);
    }

    /** The entry for {@code key}, made by {@code compile} if there is no sound one. */
    Binary get(List<String> key, Supplier<Binary> compile) {
        byte[] name = digestOf(key);
        Path file = directory.resolve(HexFormat.of().formatHex(name) + ".kernel");
        return read(file, name).orElseGet(() -> {
            Binary binary = compile.get();
            write(file, name, binary);
            return binary;
        });
    }

    private static Optional<Binary> read(Path file, byte[] name) {
        byte[] entry;
        try {
            entry = Files.size(file) > MAX_ENTRY_BYTES ? new byte[0] : Files.readAllBytes(file);
        } catch (IOException e) {
            return Optional.empty();
        }
        if (entry.length < DIGEST_BYTES || !Arrays.equals(checksum(name, entry), Arrays.copyOf(entry, DIGEST_BYTES))) {
            return Optional.empty();
        }
        ByteBuffer body = ByteBuffer.wrap(entry).position(DIGEST_BYTES);
        byte[] symbol = new byte[body.getInt()];
        body.get(symbol);
        return Optional.of(new Binary(new String(symbol, StandardCharsets.UTF_8), body.slice()));
    }

    private void write(Path file, byte[] name, Binary binary) {
        byte[] symbol = binary.symbol().getBytes(StandardCharsets.UTF_8);
        byte[] entry = new byte
                [DIGEST_BYTES + Integer.BYTES + symbol.length + binary.cubin().remaining()];
        ByteBuffer writer = ByteBuffer.wrap(entry).position(DIGEST_BYTES);
        writer.putInt(symbol.length).put(symbol).put(binary.cubin().duplicate());
        writer.put(0, checksum(name, entry));
        try {
            Files.createDirectories(directory);
            // Not a temporary file, which only its owner could read: an image is often built by another user.
            Path temporary = directory.resolve(UUID.randomUUID() + ".tmp");
            try {
                Files.move(Files.write(temporary, entry), file, StandardCopyOption.ATOMIC_MOVE);
            } finally {
                Files.deleteIfExists(temporary);
            }
        } catch (IOException e) {
            writeFailure = e;
            if (WARNED.add(directory)) {
                String warning = "cannot write the kernel cache in " + directory + " (" + e
                        + "), so every run will compile again; set SHUNT_CACHE_DIR to a writable directory";
                System.getLogger("dev.shunt").log(Level.WARNING, warning);
            }
        }
    }

    private static byte[] checksum(byte[] name, byte[] entry) {
        MessageDigest digest = sha256();
        digest.update(name);
        digest.update(entry, DIGEST_BYTES, entry.length - DIGEST_BYTES);
        return digest.digest();
    }

    private static byte[] digestOf(List<String> key) {
        MessageDigest digest = sha256();
        key.forEach(part -> digest.update((part.length() + ":" + part).getBytes(StandardCharsets.UTF_8)));
        return digest.digest();
    }

    private static MessageDigest sha256() {
        try {
            return MessageDigest.getInstance("SHA-256");
        } catch (NoSuchAlgorithmException e) {
            throw new IllegalStateException("every JDK has SHA-256", e);
        }
    }
}
