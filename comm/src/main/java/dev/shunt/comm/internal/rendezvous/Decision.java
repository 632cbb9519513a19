package dev.shunt.comm.internal.rendezvous;

import dev.shunt.comm.internal.bootstrap.Contribution;
import java.io.DataInputStream;
import java.io.DataOutput;
import java.io.IOException;
import java.time.Duration;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;
import java.util.Set;

/**
 * The outcome of one all-gather of an elastic job.
 *
 * @param parts of every member, the longest-standing first
 */
record Decision(long number, Map<Member, Contribution> parts) {
    static final Decision NONE = new Decision(-1, Map.of());

    /** One in which these members say nothing. */
    static Decision naming(long number, Collection<Member> members) {
        Map<Member, Contribution> parts = new LinkedHashMap<>();
        members.forEach(member -> parts.put(member, new Contribution("", false, new byte[0])));
        return new Decision(number, parts);
    }

    Set<Member> members() {
        return parts.keySet();
    }

    void writeTo(DataOutput out) throws IOException {
        out.writeLong(number);
        out.writeInt(parts.size());
        for (Map.Entry<Member, Contribution> part : parts.entrySet()) {
            part.getKey().writeTo(out);
            write(part.getValue(), out);
        }
    }

    static Decision read(DataInputStream in, int ranks) throws IOException {
        long number = in.readLong();
        Map<Member, Contribution> parts = new LinkedHashMap<>();
        for (int left = in.readInt(); left > 0; left--) {
            parts.put(Member.read(in, ranks), readPart(in));
        }
        return new Decision(number, parts);
    }

    static void write(Contribution part, DataOutput out) throws IOException {
        out.writeUTF(part.call());
        out.writeBoolean(part.opensCall());
        out.writeInt(part.message().length);
        out.write(part.message());
        out.writeLong(part.patience().map(Duration::toNanos).orElse(-1L));
    }

    static Contribution readPart(DataInputStream in) throws IOException {
        return new Contribution(
                in.readUTF(),
                in.readBoolean(),
                in.readNBytes(Math.max(0, in.readInt())),
                Optional.of(Duration.ofNanos(in.readLong())).filter(patience -> !patience.isNegative()));
    }
}
