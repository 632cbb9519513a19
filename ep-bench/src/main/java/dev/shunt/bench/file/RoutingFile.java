package dev.shunt.bench.file;

import static java.util.Objects.requireNonNull;

import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.safetensors.SafetensorsFile;
import dev.shunt.io.internal.safetensors.StoredTensor;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;

/** Reads recorded top-k ids from a safetensors or Arrow file. */
public final class RoutingFile {
    private static final int PREVIEW_BYTES = 9;

    private RoutingFile() {}

    /** The file's contents say which format it has, not its name. */
    public static RecordedIds read(Path path) {
        RecordedIds routing = new RecordedIds(path);
        String start = start(path);
        if (start.startsWith("PAR1")) {
            throw routing.bad("it is Parquet; save the table with pyarrow.ipc instead");
        }
        if (start.startsWith(ArrowIds.FILE_START) || start.startsWith(ArrowIds.STREAM_START)) {
            ArrowIds.readInto(routing, path, start.startsWith(ArrowIds.FILE_START));
        } else {
            readSafetensors(routing, path);
        }
        if (routing.isEmpty()) {
            throw routing.bad("it has no tokens");
        }
        return routing;
    }

    private static String start(Path path) {
        if (!Files.isRegularFile(path)) {
            return "";
        }
        try (InputStream in = Files.newInputStream(path)) {
            return new String(in.readNBytes(PREVIEW_BYTES), StandardCharsets.ISO_8859_1);
        } catch (IOException e) {
            throw new BadFileException(path, "cannot read it", e);
        }
    }

    private static void readSafetensors(RecordedIds routing, Path path) {
        try (SafetensorsFile file = SafetensorsFile.open(path)) {
            List<String> candidates = file.tensors().values().stream()
                    .filter(tensor ->
                            tensor.shape().size() >= 2 && tensor.type().name().matches("[IU]\\d+"))
                    .map(StoredTensor::name)
                    .toList();
            StoredTensor tensor =
                    requireNonNull(file.tensors().get(routing.choose(candidates, "integer tensor [..., K]")));
            int width = tensor.type().bits() / Byte.SIZE;
            long length = tensor.shape().get(tensor.shape().size() - 1);
            routing.expect(tensor.bytes() / width / Math.max(length, 1), length);

            boolean signed = tensor.type().name().startsWith("I");
            int pieceBytes = 1 << 20;
            for (long offset = 0; offset < tensor.bytes(); offset += pieceBytes) {
                ByteBuffer piece = file.read(tensor, offset, (int) Math.min(pieceBytes, tensor.bytes() - offset));
                while (piece.hasRemaining()) {
                    routing.add(next(piece, width, signed));
                }
            }
        }
    }

    private static long next(ByteBuffer bytes, int width, boolean signed) {
        long value =
                switch (width) {
                    case Byte.BYTES -> bytes.get();
                    case Short.BYTES -> bytes.getShort();
                    case Integer.BYTES -> bytes.getInt();
                    default -> bytes.getLong();
                };
        return signed ? value : value & (-1L >>> (Long.SIZE - width * Byte.SIZE));
    }
}
