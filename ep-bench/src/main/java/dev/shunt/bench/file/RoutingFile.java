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
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/** Recorded top-k ids, from a safetensors or Arrow file. */
public final class RoutingFile {
    static final String USUAL_NAME = "topk_idx";
    private static final int MOST_IDS = 1 << 25;
    private static final int MOST_TOP_K = 32;
    private static final int MOST_EXPERTS = 4096;
    private static final int PREVIEW_BYTES = 9;

    private final Path path;
    private short[] ids = new short[1024];
    private int count;
    private int topK;
    private int experts;

    private RoutingFile(Path path) {
        this.path = path;
    }

    /** The file's contents say which format it has, not its name. */
    public static RoutingFile read(Path path) {
        RoutingFile routing = new RoutingFile(path);
        String start = routing.start();
        if (start.startsWith("PAR1")) {
            throw routing.bad("it is Parquet; save the table with pyarrow.ipc instead");
        }
        if (start.startsWith(ArrowIds.FILE_START) || start.startsWith(ArrowIds.STREAM_START)) {
            ArrowIds.readInto(routing, path, start.startsWith(ArrowIds.FILE_START));
        } else {
            routing.readSafetensors();
        }
        if (routing.count == 0) {
            throw routing.bad("it has no tokens");
        }
        return routing;
    }

    public int topK() {
        return topK;
    }

    /** One more than the highest id. */
    public int experts() {
        return experts;
    }

    /** After the last token they begin again. */
    public long[] idsOf(long token) {
        int first = (int) (token % (count / topK)) * topK;
        return IntStream.range(first, first + topK)
                .mapToLong(index -> ids[index])
                .toArray();
    }

    /** The usual name if it is among the candidates, in any case; or else the only one. */
    String choose(List<String> candidates, String kind) {
        return candidates.stream()
                .filter(name -> candidates.size() == 1 || name.equalsIgnoreCase(USUAL_NAME))
                .findFirst()
                .orElseThrow(() -> bad("it needs one " + kind + ", or one that is named " + USUAL_NAME + ", but has "
                        + (candidates.isEmpty()
                                ? "none"
                                : candidates.stream().limit(8).toList())));
    }

    /** Says that tokens of this many ids follow. */
    void expect(long tokens, long length) {
        if (length < 1 || length > MOST_TOP_K || (topK != 0 && length != topK)) {
            throw bad("every token must have the same number of ids, from 1 to " + MOST_TOP_K + ", but token "
                    + count / Math.max(topK, 1) + " has " + length + "; pad with -1");
        }
        topK = (int) length;
        if (tokens > (MOST_IDS - count) / topK) {
            throw bad("it has more than " + MOST_IDS + " ids; keep fewer tokens");
        }
    }

    void add(long id) {
        if (id < -1 || id >= MOST_EXPERTS) {
            throw bad("token " + count / topK + " has expert id " + id + ", but ids must be from 0 to "
                    + (MOST_EXPERTS - 1) + ", or -1 for no route");
        }
        if (count == ids.length) {
            ids = Arrays.copyOf(ids, 2 * count);
        }
        ids[count++] = (short) id;
        experts = Math.max(experts, (int) id + 1);
    }

    BadFileException bad(String problem) {
        return new BadFileException(path, problem);
    }

    private String start() {
        if (!Files.isRegularFile(path)) {
            return "";
        }
        try (InputStream in = Files.newInputStream(path)) {
            return new String(in.readNBytes(PREVIEW_BYTES), StandardCharsets.ISO_8859_1);
        } catch (IOException e) {
            throw new BadFileException(path, "cannot read it", e);
        }
    }

    private void readSafetensors() {
        try (SafetensorsFile file = SafetensorsFile.open(path)) {
            List<String> candidates = file.tensors().values().stream()
                    .filter(tensor ->
                            tensor.shape().size() >= 2 && tensor.type().name().matches("[IU]\\d+"))
                    .map(StoredTensor::name)
                    .toList();
            StoredTensor tensor = requireNonNull(file.tensors().get(choose(candidates, "integer tensor [..., K]")));
            int width = tensor.type().bits() / Byte.SIZE;
            long length = tensor.shape().get(tensor.shape().size() - 1);
            expect(tensor.bytes() / width / Math.max(length, 1), length);

            boolean signed = tensor.type().name().startsWith("I");
            int pieceBytes = 1 << 20;
            for (long offset = 0; offset < tensor.bytes(); offset += pieceBytes) {
                ByteBuffer piece = file.read(tensor, offset, (int) Math.min(pieceBytes, tensor.bytes() - offset));
                while (piece.hasRemaining()) {
                    add(next(piece, width, signed));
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
