package dev.shunt.comm.internal.rendezvous;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/** The connections that a process of an elastic job has open. */
final class MemberLinks {
    /** What is done with what a link brings. */
    interface Reader {
        void take(MemberLink link, ControlFrame frame) throws IOException;

        /** The link has been dropped already. */
        void ended(MemberLink link, IOException cause);
    }

    private final List<MemberLink> links = new ArrayList<>();

    MemberLink add(MemberLink link) {
        links.add(link);
        return link;
    }

    List<MemberLink> with(MemberLink.Role role) {
        return links.stream().filter(link -> link.role == role).toList();
    }

    List<MemberLink> to(Member member) {
        return links.stream().filter(link -> member.equals(link.peer)).toList();
    }

    void drop(MemberLink link) {
        links.remove(link);
        link.close();
    }

    void dropAll() {
        List.copyOf(links).forEach(this::drop);
    }

    void read(Reader reader) {
        for (MemberLink link : List.copyOf(links)) {
            try {
                for (ControlFrame frame = link.poll(); frame != null; frame = link.poll()) {
                    reader.take(link, frame);
                }
            } catch (IOException e) {
                drop(link);
                reader.ended(link, e);
            }
        }
    }
}
