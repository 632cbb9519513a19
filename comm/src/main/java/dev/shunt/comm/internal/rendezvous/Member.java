package dev.shunt.comm.internal.rendezvous;

import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;

/**
 * One stay of a process in an elastic job.
 *
 * @param address where it listens for the other members
 */
record Member(int rank, String id, String address) {
    void writeTo(DataOutput out) throws IOException {
        out.writeInt(rank);
        out.writeUTF(id);
        out.writeUTF(address);
    }

    static Member read(DataInput in, int ranks) throws IOException {
        Member member = new Member(in.readInt(), in.readUTF(), in.readUTF());
        if (member.rank < 0 || member.rank >= ranks || !member.address.matches(".+:\\d{1,5}")) {
            throw new IOException("it named a rank that is garbled");
        }
        return member;
    }
}
