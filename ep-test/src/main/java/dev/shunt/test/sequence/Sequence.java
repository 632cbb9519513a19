package dev.shunt.test.sequence;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.Communicator;
import dev.shunt.device.Graph;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.check.CheckFailure;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.sequence.Model.Bound;
import dev.shunt.test.sequence.ModelHandle.RouteCall;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Public calls in a random order, legal and not. What the {@link Model} allows must give the reference's rows, and all
 * else a documented exception. Every rank draws the same sequence.
 */
public final class Sequence {
    private static final int ACTIONS = 80;
    private static final int MOST_HANDLES = 4;
    private static final int[] TOKENS_BY_SIZE = {2, 12};
    private static final List<Call> CALLS = List.of(Call.values());
    private static final List<List<Call>> GRAPHS = List.of(
            List.of(Call.ROUTE, Call.DISPATCH, Call.COMBINE),
            List.of(Call.ROUTE, Call.SEND_DISPATCH, Call.COMPLETE),
            List.of(Call.ROUTE, Call.DISPATCH),
            List.of(Call.ROUTE, Call.SEND_DISPATCH),
            List.of(Call.DISPATCH, Call.COMBINE),
            List.of(Call.ROUTE),
            List.of(Call.DISPATCH),
            List.of(Call.COMBINE),
            List.of(Call.SEND_COMBINE),
            List.of(Call.COMPLETE));

    private final GroupFixture fixture;
    private final Stream stream;
    private final SplittableRandom random;
    private final boolean lowLatency;
    private final Model model;
    private final List<Routing> routings = new ArrayList<>();
    private final List<ModelHandle> handles = new ArrayList<>();
    private final List<Captured> graphs = new ArrayList<>();
    private final List<Tensor> counts = new ArrayList<>();
    private final List<String> history = new ArrayList<>();
    private @Nullable Bound capturedSend;

    private record Captured(Graph graph, List<Bound> calls) {}

    private Sequence(GroupFixture fixture, long seed) {
        this.fixture = fixture;
        stream = fixture.stream();
        random = new SplittableRandom(seed);
        lowLatency = fixture.group().config().algorithm() == Algorithm.LOW_LATENCY;
        model = new Model(lowLatency);
    }

    /** Collective, on at most five ranks. The group's {@code maxTokens} must be at least 16. */
    public static void run(Communicator communicator, EpConfig config, long seed) {
        try (GroupFixture fixture = new GroupFixture(communicator, config)) {
            Sequence sequence = new Sequence(fixture, seed);
            try {
                sequence.run();
            } catch (RuntimeException e) {
                throw new CheckFailure("seed " + seed + ", after " + sequence.history + ": " + e);
            }
        }
    }

    private void run() {
        Step holder = fixture.newStep(HandleConfig.of(Layout.EXPERT_MAJOR).withWeightsInCombine(true), Usage.PLAIN);
        for (int index = 0; index < 2 * TOKENS_BY_SIZE.length; index++) {
            int size = index / 2;
            int[] tokens = IntStream.range(0, fixture.communicator().size())
                    .map(rank -> TOKENS_BY_SIZE[size] + rank)
                    .toArray();
            Batch batch = fixture.randomBatch(random.nextLong(), tokens);
            Step step = holder.sibling(Usage.PLAIN);
            step.load(batch);
            routings.add(new Routing(batch, size, step.ids(), step.weights()));
        }
        createHandle();
        boolean usable = true;
        for (int action = 0; action < ACTIONS && usable; action++) {
            usable = act();
        }
        fixture.communicator().barrier();
        fixture.group().close();
        handles.forEach(handle -> expectRefusal(() -> handle.handle().complete(stream)));
        graphs.forEach(captured -> expectRefusal(() -> captured.graph.launch(stream)));
        counts.forEach(tensor -> expectRefusal(() -> fixture.readIntegers(tensor)));
    }

    /** False once the group has failed. */
    private boolean act() {
        ModelHandle handle = handles.get(random.nextInt(4) == 0 ? random.nextInt(handles.size()) : handles.size() - 1);
        int choice = random.nextInt(100);
        if (choice < 50) {
            callEagerly(handle);
        } else if (choice < 68) {
            capture(handle);
        } else if (choice < 94 && !graphs.isEmpty()) {
            return launch(graphs.get(random.nextInt(graphs.size())));
        } else if (choice >= 94 && handles.size() < MOST_HANDLES) {
            if (random.nextBoolean()) {
                history.add("close " + handles.indexOf(handle));
                handle.handle().close();
                handle.closed = true;
            }
            createHandle();
        }
        return true;
    }

    private void createHandle() {
        boolean expertMajor = random.nextBoolean();
        boolean workspace = lowLatency && random.nextInt(4) == 0;
        HandleConfig config = expertMajor
                ? HandleConfig.of(Layout.EXPERT_MAJOR).withWeightsInCombine(true)
                : HandleConfig.of(lowLatency ? Layout.RANK_MAJOR : Layout.FLAT);
        Usage usage = random.nextBoolean() ? Usage.PLAIN : Usage.PLAIN.withWindows(Usage.Windows.ALL);
        history.add("create " + config.layout() + (workspace ? " with a workspace" : ""));
        Step small = fixture.newStep(workspace ? config.withWorkspace() : config, usage);
        List<Step> steps = List.of(small, small.sibling(usage));
        IntStream.range(0, steps.size())
                .forEach(size -> steps.get(size).load(routings.get(2 * size).batch()));
        handles.add(new ModelHandle(steps, workspace));
        if (!lowLatency) {
            counts.add(small.handle().counts().expertCounts());
        }
    }

    /** Mostly that of the handle's routing, so that sequences get somewhere. */
    private int drawSize(ModelHandle handle) {
        Routing likely = handle.unread == null ? handle.kept : handle.unread.routing;
        return likely != null && random.nextInt(5) > 0 ? likely.size() : random.nextInt(TOKENS_BY_SIZE.length);
    }

    private RouteCall drawRoute(int size) {
        return new RouteCall(routings.get(2 * size + random.nextInt(2)));
    }

    private void callEagerly(ModelHandle handle) {
        Call call = model.pending() != null && random.nextBoolean()
                ? Call.COMPLETE
                : CALLS.get(random.nextInt(CALLS.size()));
        int size = call == Call.ROUTE ? random.nextInt(TOKENS_BY_SIZE.length) : drawSize(handle);
        RouteCall route = call == Call.ROUTE ? drawRoute(size) : call.dispatches() ? handle.unread : null;
        Bound pending = model.pending();
        Bound bound = new Bound(
                call, handle, size, route, pending != null && pending.handle().equals(handle) ? pending : null);
        history.add(call + "(" + size + ") on " + handles.indexOf(handle));
        if (!model.allows(List.of(bound), true)) {
            expectRefusal(() -> enqueue(bound));
            return;
        }
        runAndCheck(List.of(bound), true, () -> enqueue(bound));
        handle.routedByLaunch &= call != Call.ROUTE;
        if (call == Call.ROUTE || call.dispatches()) {
            handle.latest = handle.lastOffered;
            handle.latestUnread = handle.unread;
        }
    }

    private void capture(ModelHandle handle) {
        List<Call> calls = GRAPHS.get(random.nextInt(GRAPHS.size()));
        int size = drawSize(handle);
        history.add("capture " + calls + "(" + size + ") on " + handles.indexOf(handle));
        if (handle.routedByLaunch) {
            handle.latest = handle.lastOffered;
        }
        if (handle.routedByLaunch || (handle.latest != null && handle.latest.equals(handle.unread))) {
            handle.latestUnread = handle.unread;
        }
        handle.routedByLaunch = false;
        List<Bound> accepted = new ArrayList<>();
        Graph graph = fixture.capture(() -> {
            for (int index = 0; index < calls.size() && index == accepted.size(); index++) {
                captureCall(calls.get(index), handle, size, accepted);
            }
        });
        boolean mustSucceed = calls.get(0) == Call.ROUTE && !handle.closed && model.pending() == null;
        Expect.that(!mustSucceed || accepted.size() == calls.size(), "a step that begins with route is captured");
        Expect.that(!handle.closed || accepted.isEmpty(), "a closed handle is refused");
        if (!accepted.isEmpty()) {
            graphs.add(new Captured(graph, accepted));
        }
    }

    private void captureCall(Call call, ModelHandle handle, int size, List<Bound> accepted) {
        boolean reads = call.dispatches() && lowLatency;
        RouteCall route = call == Call.ROUTE ? drawRoute(size) : reads ? handle.latestUnread : null;
        Bound send = accepted.isEmpty() && model.pending() != null ? model.pending() : capturedSend;
        Bound bound = new Bound(call, handle, size, route, send);
        try {
            enqueue(bound);
        } catch (IllegalArgumentException | IllegalStateException refused) {
            return;
        }
        accepted.add(bound);
        if (call == Call.ROUTE || reads) {
            handle.latest = reads ? handle.latest : route;
            handle.latestUnread = reads ? null : route;
        }
        if (call.isSend() || call == Call.COMPLETE) {
            capturedSend = call.isSend() ? bound : null;
        }
    }

    private boolean launch(Captured captured) {
        boolean closed = captured.calls.get(0).handle().closed;
        boolean allowed = model.allows(captured.calls, false);
        if (!allowed && !closed && random.nextInt(8) > 0) {
            return true; // it would end the sequence
        }
        history.add("launch " + captured.calls.stream().map(Bound::call).toList() + " #" + graphs.indexOf(captured));
        if (allowed) {
            Bound first = captured.calls.get(0);
            first.handle().routedByLaunch |= lowLatency && first.call() == Call.ROUTE && first.handle().unread == null;
            runAndCheck(captured.calls, false, () -> captured.graph.launch(stream));
        } else if (closed) {
            expectRefusal(() -> captured.graph.launch(stream));
        } else {
            fixture.communicator().barrier(); // or the failure could reach a rank that is still in the call before
            captured.graph.launch(stream);
            stream.synchronize();
            Expect.refusal(ShuntException.class, fixture.group()::checkErrors, "rank ");
        }
        return allowed || closed;
    }

    /** The calls are of one handle, and only the first may change its routing. */
    private void runAndCheck(List<Bound> calls, boolean eager, Runnable work) {
        calls.forEach(call -> model.run(call, eager));
        Bound first = calls.get(0);
        if (calls.stream().anyMatch(call -> call.call() != Call.ROUTE) && first.call() != Call.COMPLETE) {
            first.handle()
                    .steps
                    .get(first.size())
                    .load(requireNonNull(first.handle().kept).batch());
        }
        work.run();
        stream.synchronize();
        fixture.group().checkErrors();
        for (Bound call : calls) {
            Bound finished = call.call() == Call.COMPLETE ? requireNonNull(call.send()) : call;
            Step step = finished.handle().steps.get(finished.size());
            if (call.call() != Call.ROUTE && !call.call().isSend()) {
                (finished.call().dispatches() ? (Runnable) step::checkDispatch : (Runnable) step::checkCombine).run();
            }
        }
    }

    private void enqueue(Bound bound) {
        EpHandle handle = bound.handle().handle();
        Step step = bound.handle().steps.get(bound.size());
        switch (bound.call()) {
            case ROUTE -> {
                Routing routing = requireNonNull(bound.route()).routing;
                handle.route(routing.ids(), routing.weights(), stream);
            }
            case DISPATCH -> handle.dispatch(step.tokens(), step.received(), stream);
            case COMBINE -> handle.combine(step.expertOutput(), step.output(), stream);
            case SEND_DISPATCH -> handle.sendDispatch(step.tokens(), step.received(), stream);
            case SEND_COMBINE -> handle.sendCombine(step.expertOutput(), step.output(), stream);
            case COMPLETE -> handle.complete(stream);
        }
    }

    private static void expectRefusal(Runnable call) {
        try {
            call.run();
        } catch (IllegalArgumentException | IllegalStateException refused) {
            return;
        }
        throw new CheckFailure("expected the call to be refused, but it succeeded");
    }
}
