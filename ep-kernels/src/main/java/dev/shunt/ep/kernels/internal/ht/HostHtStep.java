package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.Route;
import dev.shunt.ep.kernels.internal.host.HostStep;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.nio.ByteBuffer;

/** What the host's high-throughput kernels share. The device half is {@code ht/step.cuh}. */
abstract class HostHtStep extends HostStep {
    final HtLayout scheme;
    final ForwardingTable rails;
    final Chunking chunking;
    final StagingLayout staging;
    final HostPlan plan;
    final int node;
    final int[] neighbours;
    final int[] forwarders;
    final int[] streamsThere;
    final int[] sources;

    // Of the operation in progress.
    long input;
    long output;
    int batch;

    HostHtStep(Binding binding, HtLayout scheme, RowFormat format) {
        super(binding, format);
        this.scheme = scheme;
        rails = scheme.rails();
        chunking = scheme.chunking();
        staging = scheme.staging();
        plan = new HostPlan(binding.kept(), scheme.plan(), chunking, topK);
        node = rails.nodeOf(rank);
        neighbours = rails.neighboursOf(rank);
        forwarders = rails.forwardersOf(rank);
        streamsThere = rails.streamsOf(rank);
        sources = rails.sourcesOf(rank);
    }

    abstract void work(ByteBuffer arguments);

    /** Runs instead after a failure. */
    void giveUp(ByteBuffer arguments) {}

    @Override
    protected final void run(ByteBuffer arguments) {
        input = Arguments.CARGO.input(arguments);
        output = Arguments.CARGO.output(arguments);
        batch = arguments.getInt(Arguments.BATCH);
        if (binding.watch().hasFailed()) {
            giveUp(arguments);
        } else {
            work(arguments);
        }
    }

    /** The node of a route; this one if there is no route. */
    final int nodeOf(int route) {
        return route == Route.NONE ? node : rails.nodeOf(Route.rank(route));
    }

    /** The first of a visit's legs that is routed to a node, or -1. */
    final int firstLegOn(int target, int visit) {
        for (int k = 0; k < topK; k++) {
            if (plan.route(visit, k) != Route.NONE && nodeOf(plan.route(visit, k)) == target) {
                return k;
            }
        }
        return -1;
    }

    final long inBox(int index) {
        return binding.regionAddress() + half() + scheme.inBoxOffset(index);
    }

    final long outBox(int index) {
        return binding.regionAddress() + half() + scheme.outBoxOffset(index);
    }

    /** Copies part of a box of this rank's to the same part of a far peer's. */
    final void put(int peer, int fromBox, int toBox, long offset, long bytes) {
        long there = half() + scheme.inBoxOffset(toBox) + offset;
        long here = half() + scheme.outBoxOffset(fromBox) + offset;
        binding.signals().ring().put(operation, peer, binding.regionId(), there, here, bytes);
    }

    final void tell(int peer, int signal, int rounds) {
        binding.signals().raiseRounds(signal, epoch, operation, peer, rounds);
    }

    final void tellOthers(int[] ranks, int signal, int rounds) {
        for (int peer : ranks) {
            if (peer != rank) {
                tell(peer, signal, rounds);
            }
        }
    }

    /** A host kernel is one thread, so it never waits for itself. False on failure. */
    final boolean awaitOthers(int[] ranks, int signal, int rounds) {
        for (int peer : ranks) {
            if (peer != rank && !binding.signals().awaitRounds(signal, epoch, operation, peer, rounds)) {
                return false;
            }
        }
        return true;
    }

    private long half() {
        return (epoch & 1) * binding.regionHalfBytes();
    }
}
