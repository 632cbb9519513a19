package dev.shunt.reshard.internal.program;

import static java.util.Objects.requireNonNull;

import dev.shunt.device.DType;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.reshard.internal.plan.BoxTransfer;
import dev.shunt.reshard.internal.plan.Cluster;
import dev.shunt.reshard.internal.plan.Schedule;
import dev.shunt.reshard.internal.plan.TargetQuantization;
import dev.shunt.reshard.internal.plan.TrafficMatrix;
import dev.shunt.reshard.internal.plan.View;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import java.util.function.ToLongFunction;
import org.jspecify.annotations.Nullable;

/**
 * Turns one rank's tracked transfers into the moves of five phases. Sources first <em>convert</em> what is to be cast
 * or quantized, so that all else is a copy of bits. They <em>compare</em> each piece once, however many targets want
 * it. Its changes are then <em>sent</em>, and <em>forwarded</em>; and last every rank takes its pieces'
 * <em>checksums</em>.
 */
public final class ChangeLowering {
    /** The counter that stays zero comes first, and then the bytes sent to each rank. */
    public static final int FIRST_PEER_COUNTER = 1;

    private final int rank;
    private final Cluster cluster;
    private final ToLongFunction<View> addresses;
    private final Tracking tracking;
    private final Phase converting;
    private final Phase comparing;
    private final Phase sending;
    private final Phase forwarding;
    private final Phase summing;
    private final Map<List<Object>, Long> converted = new HashMap<>();
    private final Map<List<Object>, Piece> offered = new LinkedHashMap<>();
    private final Map<List<Object>, Piece> received = new HashMap<>();
    private final Map<Integer, TargetQuantization> quantizationOfSlot = new HashMap<>();
    private final List<Hop> hops = new ArrayList<>();
    private final List<Checksum> checksums = new ArrayList<>();
    private long workBytes;
    private int counters;

    /** The counter that has the checksum of a piece. Both ends list a pair's pieces in the same order. */
    public record Checksum(int peer, boolean sent, int counter) {}

    /** Some elements on this rank, in the order of the wire. */
    private static final class Piece {
        final long[] shape;
        final Copies.End end;
        boolean knowsChanges;
        long baseline;
        long changed;
        int checksum;
        // The one peer whose window is written as the piece is compared.
        @Nullable
        Hop first;

        Piece(long[] shape, Copies.End end) {
            this.shape = shape;
            this.end = end;
        }
    }

    /** A piece on its way to or from a peer. {@code there} is the target, if the sender writes it directly. */
    private record Hop(Phase phase, int peer, boolean sent, boolean staged, Piece piece, Copies.@Nullable End there) {}

    ChangeLowering(Schedule schedule, Cluster cluster, int rank, ToLongFunction<View> addresses, Tracking tracking) {
        this.rank = rank;
        this.cluster = cluster;
        this.addresses = addresses;
        this.tracking = tracking;
        TrafficMatrix none = new TrafficMatrix(cluster.ranks());
        converting = new Phase(none);
        comparing = new Phase(none);
        sending = new Phase(schedule.first().staged(), Tracked.LEAST_AREA_BYTES);
        forwarding = new Phase(schedule.forwarded().staged(), Tracked.LEAST_AREA_BYTES);
        summing = new Phase(none);
        counters = FIRST_PEER_COUNTER + cluster.ranks();
    }

    /** Of converted values, and of the bits that say what has changed. */
    public long workBytes() {
        return workBytes;
    }

    public List<Checksum> checksums() {
        return checksums;
    }

    int counters() {
        return counters;
    }

    List<Phase> phases() {
        return List.of(converting, comparing, sending, forwarding, summing);
    }

    void addCopy(BoxTransfer transfer, StridedCopy part, boolean forwarded) {
        long[] shape = part.shape();
        DType dtype = transfer.to().dtype();
        Supplier<Copies.End> to = () -> part.to(transfer, addresses);
        Piece own = null;
        if (transfer.from().rank() == rank) {
            Copies.End from = part.from(transfer, addresses);
            if (transfer.to().rank() == rank && from.address() == to.get().address()) {
                return; // the data is in place
            }
            List<Object> identity = List.of(Copies.identityOf(shape, from), dtype);
            own = forwarded
                    ? toForward(shape, from)
                    : toOffer(identity, shape, from.dtype() == dtype ? from : cast(identity, shape, from, dtype));
        }
        addHops(transfer, forwarded, own, shape, to);
    }

    /** {@code amaxes} are the source's, if the grid is cut. */
    void addCells(CellMoves cells, long amaxes, boolean forwarded) {
        BoxTransfer transfer = cells.transfer();
        Piece payload = null;
        Piece scales = null;
        if (transfer.from().rank() == rank && forwarded) {
            CellMoves own = cells.into(
                    transfer.from(),
                    requireNonNull(quantizationOfSlot.get(transfer.from().slot())));
            payload = toForward(own.payloadShape(), own.payloadAtTarget());
            scales = toForward(own.scaleShape(), own.scalesAtTarget());
        } else if (transfer.from().rank() == rank) {
            List<Object> identity = cells.identity();
            long wire = converted.computeIfAbsent(identity, unused -> quantize(cells.quantizeToWire(amaxes)));
            long[] shape = cells.scaleShape();
            payload = toOffer(identity, cells.payloadShape(), Copies.End.dense(wire, cells.payloadShape(), DType.E4M3));
            scales = toOffer(List.of(identity, shape[shape.length - 1]), shape, cells.scalesOnWire(wire));
        }
        if (transfer.to().rank() == rank) {
            quantizationOfSlot.put(transfer.to().slot(), cells.quantization());
        }
        addHops(transfer, forwarded, payload, cells.payloadShape(), cells::payloadAtTarget);
        addHops(transfer, forwarded, scales, cells.scaleShape(), cells::scalesAtTarget);
    }

    /** Makes the moves, now that it is known who wants each piece. */
    void finish() {
        offered.forEach((identity, piece) -> {
            piece.baseline = tracking.baselines().applyAsLong(identity, bytesOf(piece.shape, piece.end.dtype()));
            piece.knowsChanges = piece.baseline != 0;
        });
        for (Hop hop : hops) {
            Piece piece = hop.piece;
            if (hop.sent && !hop.staged && piece.baseline != 0 && piece.first == null) {
                piece.first = hop;
            } else if (hop.sent && !isExchanged(hop.peer) && piece.knowsChanges && piece.changed == 0) {
                long elements = bytesOf(piece.shape, piece.end.dtype())
                        / Math.min(piece.end.dtype().bytes(), Tracked.MOST_ELEMENT_BYTES);
                piece.changed = take(Sizes.ceilDiv(elements, Byte.SIZE));
            }
        }
        offered.values().stream()
                .filter(piece -> piece.baseline != 0 && piece.first == null)
                .forEach(piece -> comparing.direct.add(
                        moveOf(Move.Kind.UPDATE, piece, new Tracked(piece.baseline, piece.changed, 0, 0))));
        hops.forEach(this::lower);
    }

    private Copies.End cast(List<Object> identity, long[] shape, Copies.End from, DType dtype) {
        long address = converted.computeIfAbsent(identity, unused -> {
            Copies.End room = Copies.End.dense(take(bytesOf(shape, dtype)), shape, dtype);
            converting.direct.add(Copies.copy(shape, from, room));
            return room.address();
        });
        return Copies.End.dense(address, shape, dtype);
    }

    private long quantize(Move move) {
        long wire = take(move.wireBytes(move.units()));
        converting.kept.add(new Phase.Kept(move, wire));
        return wire;
    }

    private Piece toOffer(List<Object> identity, long[] shape, Copies.End end) {
        return offered.computeIfAbsent(identity, unused -> new Piece(shape, end));
    }

    /** If it arrived in another order, all of it counts as changed. */
    private Piece toForward(long[] shape, Copies.End end) {
        return received.computeIfAbsent(Copies.identityOf(shape, end), unused -> new Piece(shape, end));
    }

    private void addHops(
            BoxTransfer transfer, boolean forwarded, @Nullable Piece own, long[] shape, Supplier<Copies.End> to) {
        Phase phase = forwarded ? forwarding : sending;
        boolean staged = transfer.way() == BoxTransfer.Way.STAGED;
        if (own != null) {
            hops.add(new Hop(phase, transfer.to().rank(), true, staged, own, staged ? null : to.get()));
        }
        if (transfer.to().rank() == rank) {
            Piece piece = new Piece(shape, to.get());
            piece.knowsChanges = staged && !isExchanged(transfer.from().rank());
            received.put(Copies.identityOf(shape, piece.end), piece);
            hops.add(new Hop(phase, transfer.from().rank(), false, staged, piece, null));
        }
    }

    private void lower(Hop hop) {
        Piece piece = hop.piece;
        Tracked tracked = new Tracked(0, piece.changed, hop.peer, FIRST_PEER_COUNTER + hop.peer);
        Copies.End wire = Copies.End.wire(piece.shape.length, piece.end.dtype());
        if (!hop.staged) {
            lowerDirect(hop, tracked);
        } else if (hop.sent) {
            hop.phase.send(
                    hop.peer,
                    isExchanged(hop.peer)
                            ? Copies.copy(piece.shape, piece.end, wire)
                            : moveOf(Move.Kind.PACK, piece, tracked));
        } else {
            hop.phase.receive(
                    hop.peer,
                    isExchanged(hop.peer)
                            ? Copies.copy(piece.shape, wire, piece.end)
                            : Copies.tracked(Move.Kind.UNPACK, piece.shape, wire, piece.end, tracked));
        }
        if (tracking.checksums()) {
            if (piece.checksum == 0) {
                piece.checksum = counters++;
                summing.direct.add(moveOf(Move.Kind.CHECKSUM, piece, new Tracked(0, 0, 0, piece.checksum)));
            }
            checksums.add(new Checksum(hop.peer, hop.sent, piece.checksum));
        }
    }

    @SuppressWarnings("ReferenceEquality") // phases and hops have no other
    private void lowerDirect(Hop hop, Tracked tracked) {
        // A target cannot tell in which of the two phases its source writes.
        for (Phase phase : hop.phase == sending ? List.of(comparing, sending) : List.of(forwarding)) {
            if (hop.peer != rank) {
                (hop.sent ? phase.visited : phase.visitors).add(hop.peer);
            }
        }
        Piece piece = hop.piece;
        if (hop.there != null) {
            boolean compares = hop == piece.first;
            Tracked how = new Tracked(compares ? piece.baseline : 0, piece.changed, hop.peer, tracked.counter());
            (compares ? comparing : hop.phase)
                    .direct.add(Copies.tracked(Move.Kind.UPDATE, piece.shape, piece.end, hop.there, how));
        }
    }

    private static Move moveOf(Move.Kind kind, Piece piece, Tracked tracked) {
        return Copies.tracked(
                kind, piece.shape, piece.end, Copies.End.wire(piece.shape.length, piece.end.dtype()), tracked);
    }

    private boolean isExchanged(int peer) {
        return tracking.twoSided() && !cluster.shareANode(rank, peer);
    }

    private static long bytesOf(long[] shape, DType dtype) {
        return Arrays.stream(shape).reduce(dtype.bytes(), Math::multiplyExact);
    }

    private long take(long bytes) {
        long address = tracking.work() + workBytes;
        workBytes += Sizes.roundUp(bytes, Backend.ALIGNMENT);
        return address;
    }
}
