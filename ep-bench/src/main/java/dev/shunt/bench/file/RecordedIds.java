package dev.shunt.bench.file;

import dev.shunt.io.internal.file.BadFileException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/** Top-k ids, which a reader adds as it finds them in a file. */
public final class RecordedIds {
    static final String USUAL_NAME = "topk_idx";
    private static final int MOST_IDS = 1 << 25;
    private static final int MOST_TOP_K = 32;
    private static final int MOST_EXPERTS = 4096;

    private final Path path;
    private short[] ids = new short[1024];
    private int count;
    private int topK;
    private int experts;

    RecordedIds(Path path) {
        this.path = path;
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

    boolean isEmpty() {
        return count == 0;
    }

    BadFileException bad(String problem) {
        return new BadFileException(path, problem);
    }
}
