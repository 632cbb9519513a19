package dev.shunt.ep.config;

import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.DType;
import dev.shunt.ep.config.internal.Limit;
import dev.shunt.internal.Require;
import dev.shunt.quant.internal.FloatTypes;
import java.time.Duration;
import java.util.Collections;
import java.util.Optional;
import java.util.OptionalInt;
import java.util.OptionalLong;
import java.util.Set;
import java.util.TreeSet;
import org.jspecify.annotations.Nullable;

/** What a group is created with. Immutable. All ranks must agree, except on SMs, counters and timeout. */
public final class EpConfig {
    private final Builder values;

    private EpConfig(Builder values) {
        this.values = values;
    }

    /** For decoding: routing travels with the rows, in one trip. Set experts, topK, hidden and maxTokens. */
    public static Builder lowLatency() {
        return new Builder(Algorithm.LOW_LATENCY);
    }

    /** For prefill and training: routing goes first, and rows follow in chunks. Set the same four. */
    public static Builder highThroughput() {
        return new Builder(Algorithm.HIGH_THROUGHPUT);
    }

    /** A builder that starts from these values. */
    public Builder toBuilder() {
        return values.copy();
    }

    /** That of the method that made the builder. */
    public Algorithm algorithm() {
        return values.algorithm;
    }

    /** See {@link Builder#experts}. */
    public int experts() {
        return values.experts;
    }

    /** See {@link Builder#topK}. */
    public int topK() {
        return values.topK;
    }

    /** See {@link Builder#hidden}. */
    public int hidden() {
        return values.hidden;
    }

    /** See {@link Builder#maxTokens}. */
    public int maxTokens() {
        return values.maxTokens;
    }

    /** See {@link Builder#dtype}. */
    public DType dtype() {
        return values.dtype;
    }

    /** Where the experts are in a group of this many ranks. */
    public Placement placement(int ranks) {
        Placement chosen = values.placement;
        if (chosen == null) {
            return Placement.contiguous(ranks, experts());
        }
        if (chosen.ranks() != ranks) {
            throw new IllegalArgumentException("the placement is of " + chosen + ", but the group has " + ranks);
        }
        return chosen;
    }

    /** Empty unless {@link Builder#senders} was called. */
    public Optional<Set<Integer>> senders() {
        return Optional.ofNullable(values.senders);
    }

    /** See {@link Builder#lanes}. */
    public int lanes() {
        return values.lanes;
    }

    /** See {@link Builder#transfer}. */
    public Transfer transfer() {
        return values.transfer;
    }

    /** See {@link Builder#zeroCopy}. */
    public ZeroCopy zeroCopy() {
        return values.zeroCopy;
    }

    /** See {@link Builder#expertIds}. */
    public ExpertIds expertIds() {
        return values.expertIds;
    }

    /** See {@link Builder#masking}. */
    public boolean masking() {
        return values.masking;
    }

    /** See {@link Builder#counters}. */
    public boolean counters() {
        return values.counters;
    }

    /** Empty unless {@link Builder#stagingBudget} was called. */
    public OptionalLong stagingBudget() {
        return values.stagingBudget;
    }

    /** Empty unless {@link Builder#chunkTokens} was called. */
    public OptionalInt chunkTokens() {
        return values.chunkTokens;
    }

    /** Empty unless {@link Builder#maxSms} was called. */
    public OptionalInt maxSms() {
        return values.maxSms;
    }

    /** Empty unless {@link Builder#timeout} was called. */
    public Optional<Duration> timeout() {
        return Optional.ofNullable(values.timeout);
    }

    private static void checkServable(Placement placement, boolean masking) {
        if (!masking && !placement.unplaced().isEmpty()) {
            throw new IllegalArgumentException("without masking every expert needs a slot, but expert "
                    + placement.unplaced().get(0) + " has none");
        }
        if (placement.slots() < placement.experts()) {
            throw new IllegalArgumentException("the placement has too few slots: it is of " + placement);
        }
    }

    static DType checkTokenType(DType type) {
        if (!FloatTypes.isWide(Require.nonNull(type, "type"))) {
            throw new IllegalArgumentException("tokens must be BF16, FP16 or FP32, but dtype is " + type);
        }
        return type;
    }

    /** Each method refuses a value out of range with an {@link IllegalArgumentException}. */
    public static final class Builder {
        private final Algorithm algorithm;
        private int experts;
        private int topK;
        private int hidden;
        private int maxTokens;
        private DType dtype = DType.BF16;
        private @Nullable Placement placement;
        private @Nullable Set<Integer> senders;
        private int lanes = 2;
        private Transfer transfer = Transfer.AUTO;
        private ZeroCopy zeroCopy = ZeroCopy.AUTO;
        private ExpertIds expertIds = ExpertIds.LOCAL;
        private boolean masking;
        private boolean counters;
        private OptionalLong stagingBudget = OptionalLong.empty();
        private OptionalInt chunkTokens = OptionalInt.empty();
        private OptionalInt maxSms = OptionalInt.empty();
        private @Nullable Duration timeout;

        private Builder(Algorithm algorithm) {
            this.algorithm = algorithm;
        }

        /** The number of experts over all ranks. */
        public Builder experts(int count) {
            experts = Limit.EXPERTS.check(count);
            return this;
        }

        /** The ids of one token. A handle may have fewer. */
        public Builder topK(int count) {
            topK = Limit.TOP_K.check(count);
            return this;
        }

        /** The elements of one token. A handle may have another size and type, in as many bytes. */
        public Builder hidden(int size) {
            hidden = Limit.HIDDEN.check(size);
            return this;
        }

        /** The most tokens that one rank sends in a step. */
        public Builder maxTokens(int count) {
            maxTokens = Limit.MAX_TOKENS.check(count);
            return this;
        }

        /** The type of tokens: BF16 (the default), FP16 or FP32. */
        public Builder dtype(DType type) {
            dtype = checkTokenType(type);
            return this;
        }

        /**
         * Where the experts are at first, instead of {@link Placement#contiguous}. It fixes how many slots each rank
         * has.
         */
        public Builder placement(Placement table) {
            Require.nonNull(table, "table");
            placement = table;
            return this;
        }

        /**
         * The ranks that have tokens, if not all do: those of attention, when the experts have GPUs of their own. The
         * others still make every call, with B of 0. Received rows then have room for these alone, in rank order, and a
         * rank that {@link #placement} gives no expert receives none. Each rank stages only what its part needs.
         */
        public Builder senders(Set<Integer> ranks) {
            Set<Integer> sorted = new TreeSet<>();
            Require.nonNull(ranks, "ranks").forEach(rank -> sorted.add(Require.nonNull(rank, "each of ranks")));
            if (sorted.isEmpty() || Collections.min(sorted) < 0) {
                throw new IllegalArgumentException("senders must be one or more ranks, from 0, but are " + sorted);
            }
            senders = Collections.unmodifiableSet(sorted);
            return this;
        }

        /** How many operations may be in flight at once; 2 by default. Past 2, each gets fewer SMs. */
        public Builder lanes(int count) {
            lanes = Limit.LANES.check(count);
            return this;
        }

        /** {@link Transfer#AUTO} by default. */
        public Builder transfer(Transfer choice) {
            Require.nonNull(choice, "choice");
            transfer = choice;
            return this;
        }

        /** {@link ZeroCopy#AUTO} by default. */
        public Builder zeroCopy(ZeroCopy choice) {
            Require.nonNull(choice, "choice");
            zeroCopy = choice;
            return this;
        }

        /** {@link ExpertIds#LOCAL} by default. */
        public Builder expertIds(ExpertIds numbering) {
            Require.nonNull(numbering, "numbering");
            expertIds = numbering;
            return this;
        }

        /**
         * Allocates this much staging with the group, split evenly between its lanes, and never more. By default
         * staging is allocated as handles need it. Low latency's buffers for routing and for small batches are apart
         * from it, and so are scales with zero-copy {@code ON}.
         */
        public Builder stagingBudget(long bytes) {
            stagingBudget = OptionalLong.of(Limit.STAGING_BUDGET.check(bytes));
            return this;
        }

        /**
         * High throughput only: how many of a rank's tokens move together. Staging holds four such chunks. By default
         * it follows from the shape and the nodes.
         */
        public Builder chunkTokens(int count) {
            if (algorithm != Algorithm.HIGH_THROUGHPUT) {
                throw new IllegalArgumentException("chunkTokens is for highThroughput(); low latency has no chunks");
            }
            chunkTokens = OptionalInt.of(Limit.CHUNK_TOKENS.check(count));
            return this;
        }

        /**
         * Whether to go on without a peer that misses its deadline, instead of failing. Rows are then always pushed
         * through staging. Off by default.
         */
        public Builder masking(boolean on) {
            masking = on;
            return this;
        }

        /**
         * Whether the group counts rows, bytes and waiting, at the price of one small kernel after each operation. Off
         * by default, unless {@code SHUNT_COUNTERS} is 1.
         */
        public Builder counters(boolean on) {
            counters = on;
            return this;
        }

        /** The most SMs that one operation uses; by default, all of the rank's share of its GPU. */
        public Builder maxSms(int count) {
            maxSms = OptionalInt.of(Limit.MAX_SMS.check(count));
            return this;
        }

        /** How long dispatch and combine wait for a peer; by default, the communicator's timeout. */
        public Builder timeout(Duration deadline) {
            Require.nonNull(deadline, "deadline");
            timeout = Deadline.check(deadline);
            return this;
        }

        /** Refuses settings that are missing, or that contradict one another. */
        public EpConfig build() {
            requireSet("experts", experts);
            requireSet("topK", topK);
            requireSet("hidden", hidden);
            requireSet("maxTokens", maxTokens);
            if (placement != null && placement.experts() != experts) {
                throw new IllegalArgumentException("the placement is of " + placement + ", but experts is " + experts);
            }
            if (placement != null) {
                checkServable(placement, masking);
            }
            if (masking && (zeroCopy == ZeroCopy.ON || transfer == Transfer.PULL)) {
                throw new IllegalArgumentException(
                        "masking pushes rows through staging, so that a masked rank reads no peer's memory, but "
                                + (zeroCopy == ZeroCopy.ON ? "zero-copy is ON" : "the transfer is PULL")
                                + "; use AUTO");
            }
            return new EpConfig(copy());
        }

        private static void requireSet(String name, int value) {
            if (value == 0) {
                throw new IllegalArgumentException(name + " has no default; call " + name + "(...) before build()");
            }
        }

        private Builder copy() {
            Builder copy = new Builder(algorithm);
            copy.experts = experts;
            copy.topK = topK;
            copy.hidden = hidden;
            copy.maxTokens = maxTokens;
            copy.dtype = dtype;
            copy.placement = placement;
            copy.senders = senders;
            copy.lanes = lanes;
            copy.transfer = transfer;
            copy.zeroCopy = zeroCopy;
            copy.expertIds = expertIds;
            copy.masking = masking;
            copy.counters = counters;
            copy.stagingBudget = stagingBudget;
            copy.chunkTokens = chunkTokens;
            copy.maxSms = maxSms;
            copy.timeout = timeout;
            return copy;
        }
    }
}
