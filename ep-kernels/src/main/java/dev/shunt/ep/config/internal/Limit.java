package dev.shunt.ep.config.internal;

/** The ranges of sizes. Each is checked before anything is allocated. */
public enum Limit {
    RANKS("the number of ranks", 1, 1024),
    EXPERTS("experts", 1, 4096),
    LOCAL_SLOTS("the slots of a rank", 0, 4096),
    SLOTS("the slots of all ranks", 0, 1 << 15),
    SPARE_SLOTS("the number of spare slots", 0, 1 << 15),
    BUCKETS("ranks * (1 + the most experts on one rank)", 1, 4608),
    TOP_K("topK", 1, 64),
    HIDDEN("hidden", 1, 1 << 20),
    SCALES_PER_TOKEN("scalesPerToken", 1, 1 << 20),
    SCALES("the elements of a tensor of scales", 0, (1L << 32) - 1),
    ROW_STRIDE("the bytes from one token to the next", 0, Integer.MAX_VALUE),
    MAX_TOKENS("maxTokens", 1, 1 << 20),
    CHUNK_TOKENS("chunkTokens", 1, 4096),
    CHUNKS("maxTokens / chunkTokens", 1, 1024),
    NODE_BUCKETS("ranks * (1 + the most experts on one rank) + nodes", 1, 4608),
    ALIGNMENT("alignment", 1, 1 << 16),
    CAPACITY("capacity", 1, Integer.MAX_VALUE),
    RECEIVED_TENSOR_ROWS("the rows of a received tensor", 0, Integer.MAX_VALUE),
    LANES("lanes", 1, 8),
    MAX_SMS("maxSms", 1, 1 << 16),
    STAGING_BUDGET("stagingBudget", 1, 1L << 44),
    TOKEN_SLOTS("ranks * maxTokens", 1, 1 << 24),
    TOKEN_BYTES("ranks * maxTokens * the bytes of a token", 1, 1L << 39),
    RECEIVED_ROWS("local experts * ranks * maxTokens", 0, Integer.MAX_VALUE);

    private final String quantity;
    private final long least;
    private final long most;

    Limit(String quantity, long least, long most) {
        this.quantity = quantity;
        this.least = least;
        this.most = most;
    }

    public long most() {
        return most;
    }

    public long check(long value) {
        if (value < least || value > most) {
            throw new IllegalArgumentException(
                    quantity + " must be from " + least + " to " + most + ", but is " + value);
        }
        return value;
    }

    public int check(int value) {
        return (int) check((long) value);
    }
}
