package dev.shunt.reshard.internal.program;

import dev.shunt.device.DType;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.Sizes;
import dev.shunt.reshard.internal.plan.BoxTransfer;
import dev.shunt.reshard.internal.plan.Schedule;
import dev.shunt.reshard.internal.plan.TargetQuantization;
import dev.shunt.reshard.internal.plan.View;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Supplier;
import java.util.function.ToLongFunction;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Turns one rank's transfers into the moves of five phases. The first three are for blocks that are cut: each source
 * measures its part, the target takes the greatest, and tells the sources. Then the data moves, and last is forwarded.
 */
public final class Lowering {
    // A warp group takes a cell, so a larger block is cut even if one source has all of it.
    public static final int MOST_CELL_ELEMENTS = 128 * 128;

    private final int rank;
    private final ToLongFunction<View> addresses;
    private final long scratch;
    private final Phase measuring;
    private final Phase agreeing;
    private final Phase telling;
    private final Phase moving;
    private final Phase forwarding;
    private final int mostStagedElements;
    private final Map<Integer, Long> amaxesOfTarget = new HashMap<>();
    private final @Nullable ChangeLowering changes;
    private long scratchBytes;

    /** {@code scratch} is the address of {@link #scratchBytes}, which are zero when a run starts. */
    public Lowering(Schedule schedule, Buckets buckets, int rank, ToLongFunction<View> addresses, long scratch) {
        this(schedule, buckets, rank, addresses, scratch, null);
    }

    /** The same, with {@code tracking} if the schedule was planned for that. */
    public Lowering(
            Schedule schedule,
            Buckets buckets,
            int rank,
            ToLongFunction<View> addresses,
            long scratch,
            @Nullable Tracking tracking) {
        this.rank = rank;
        this.addresses = addresses;
        this.scratch = scratch;
        measuring = new Phase(schedule.quantized());
        agreeing = new Phase(schedule.quantized());
        telling = new Phase(schedule.quantized().reversed());
        moving = new Phase(schedule.first().staged());
        forwarding = new Phase(schedule.forwarded().staged());
        mostStagedElements =
                Math.min(MOST_CELL_ELEMENTS, new BucketAreas(moving.traffic, buckets).leastBytes() - 2 * Integer.BYTES);
        changes = tracking == null ? null : new ChangeLowering(schedule, buckets.cluster(), rank, addresses, tracking);
        schedule.first().transfers().forEach(transfer -> lower(transfer, false));
        schedule.forwarded().transfers().forEach(transfer -> lower(transfer, true));
        if (changes != null) {
            changes.finish();
        }
    }

    public Optional<ChangeLowering> changes() {
        return Optional.ofNullable(changes);
    }

    int counters() {
        return changes == null ? 0 : changes.counters();
    }

    public long scratchBytes() {
        return scratchBytes;
    }

    public boolean needsBuckets() {
        return phases().stream().anyMatch(phase -> !phase.sends.isEmpty() || !phase.receives.isEmpty());
    }

    List<Phase> phases() {
        return Stream.concat(
                        Stream.of(measuring, agreeing, telling, moving, forwarding),
                        changes().stream().flatMap(tracked -> tracked.phases().stream()))
                .filter(phase -> !phase.isEmpty())
                .toList();
    }

    private void lower(BoxTransfer transfer, boolean forwarded) {
        if (changes == null || transfer.likeness() == null) {
            lowerWhole(transfer, forwarded ? forwarding : moving);
            return;
        }
        TargetQuantization quantization = transfer.quantization();
        if (quantization == null) {
            StridedCopy.partsOf(transfer).forEach(part -> changes.addCopy(transfer, part, forwarded));
            return;
        }
        for (CellGrid grid : CellGrid.of(transfer.box(), transfer.to().shape(), quantization, MOST_CELL_ELEMENTS)) {
            CellMoves moves = new CellMoves(transfer, quantization, grid, addresses);
            changes.addCells(moves, forwarded ? 0 : agreeOnAmaxes(moves), forwarded);
        }
    }

    private void lowerWhole(BoxTransfer transfer, Phase phase) {
        int source = transfer.from().rank();
        int target = transfer.to().rank();
        if (transfer.way() != BoxTransfer.Way.STAGED && source != target) {
            int mover = transfer.way() == BoxTransfer.Way.PUSHED ? source : target;
            (mover == rank ? phase.visited : phase.visitors).add(source == rank ? target : source);
        }
        TargetQuantization quantization = transfer.quantization();
        if (quantization == null) {
            StridedCopy.partsOf(transfer).forEach(part -> lowerCopy(transfer, part, phase));
            return;
        }
        int most = transfer.way() == BoxTransfer.Way.STAGED ? mostStagedElements : MOST_CELL_ELEMENTS;
        for (CellGrid grid : CellGrid.of(transfer.box(), transfer.to().shape(), quantization, most)) {
            CellMoves moves = new CellMoves(transfer, quantization, grid, addresses);
            long amaxes = agreeOnAmaxes(moves);
            boolean staged = transfer.way() == BoxTransfer.Way.STAGED;
            if (source == rank && staged) {
                moving.send(target, moves.quantize(amaxes));
            } else if (source == rank) {
                moving.direct.add(moves.quantize(amaxes));
            }
            if (target == rank && staged) {
                moving.receive(source, moves.unpack());
            }
        }
    }

    private void lowerCopy(BoxTransfer transfer, StridedCopy part, Phase phase) {
        long[] shape = part.shape();
        View from = transfer.from();
        View to = transfer.to();
        Supplier<Copies.End> source = () -> part.from(transfer, addresses);
        Supplier<Copies.End> target = () -> part.to(transfer, addresses);
        if (transfer.way() == BoxTransfer.Way.STAGED) {
            Copies.End wire = Copies.End.wire(shape.length, to.dtype());
            if (from.rank() == rank) {
                phase.send(to.rank(), Copies.copy(shape, source.get(), wire));
            } else {
                phase.receive(from.rank(), Copies.copy(shape, wire, target.get()));
            }
        } else if ((transfer.way() == BoxTransfer.Way.PUSHED ? from : to).rank() == rank) {
            // Where a source is its own target, the data is in place.
            if (from.rank() != to.rank()
                    || source.get().address() != target.get().address()) {
                phase.direct.add(Copies.copy(shape, source.get(), target.get()));
            }
        }
    }

    /** Returns where the source then has them, if the grid is cut. */
    private long agreeOnAmaxes(CellMoves moves) {
        if (!moves.grid().cut()) {
            return 0;
        }
        int source = moves.transfer().from().rank();
        View to = moves.transfer().to();
        long[] blocks = moves.blockCounts();
        Copies.End wire = Copies.End.wire(blocks.length, DType.INT32);
        long atSource = source == rank ? take(moves.sourceAmaxBytes()) : 0;
        if (source == rank) {
            measuring.direct.add(moves.measure(atSource));
            agreeing.send(to.rank(), Copies.copy(blocks, moves.atSource(atSource), wire));
            telling.receive(to.rank(), Copies.copy(blocks, wire, moves.atSource(atSource)));
        }
        if (to.rank() == rank) {
            long bytes = DenseTensor.bytesOf(DType.INT32, moves.quantization().scaleShape(to.shape()));
            Copies.End amaxes = moves.atTarget(amaxesOfTarget.computeIfAbsent(to.slot(), unused -> take(bytes)));
            agreeing.receive(source, Copies.max(blocks, amaxes));
            telling.send(source, Copies.copy(blocks, amaxes, wire));
        }
        return atSource;
    }

    private long take(long bytes) {
        long address = scratch + scratchBytes;
        scratchBytes += Sizes.roundUp(bytes, Move.GRAIN);
        return address;
    }
}
