package dev.shunt.test.suite.failure;

import static dev.shunt.test.harness.check.Expect.refused;
import static dev.shunt.test.suite.common.Fixtures.small;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.config.Transfer;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.UnaryOperator;

/** Wrong calls. Each is refused with its reason, launches nothing, and leaves the step able to finish. */
public final class RefusalCases {
    private static final Class<IllegalStateException> STATE = IllegalStateException.class;

    private RefusalCases() {}

    public static List<Case> all() {
        return List.of(
                onRankOne("refusal/moreTokensThanTheMaximum", RefusalCases::tooManyTokens),
                onRankOne("refusal/wrongShapesTypesAndMemory", RefusalCases::wrongTensors),
                onRankOne("refusal/tensorsOfACallOverlap", RefusalCases::overlaps),
                new Case("refusal/callsOutOfOrder", 2, RefusalCases::outOfOrder),
                new Case("refusal/useAfterClose", 2, RefusalCases::useAfterClose),
                new Case("refusal/ranksDisagreeOnAField", 3, RefusalCases::disagreement));
    }

    /** Rank 1 makes its mistakes between route and dispatch, while its peers are already waiting. */
    private static Case onRankOne(String name, BiConsumer<GroupFixture, Step> mistakes) {
        return new Case(
                name,
                3,
                communicator -> Fixtures.inEveryMode(communicator, small(), (fixture, step) -> {
                    step.load(fixture.randomBatch(1, 16));
                    step.route(fixture.stream());
                    if (communicator.rank() == 1) {
                        mistakes.accept(fixture, step);
                    }
                    step.dispatch(fixture.stream());
                    step.combine(fixture.stream());
                    step.check();
                }));
    }

    private static void tooManyTokens(GroupFixture fixture, Step step) {
        Device device = fixture.communicator().device();
        try (Tensor ids = device.allocate(DType.INT64, 17, 8);
                Tensor weights = device.allocate(DType.FP32, 17, 8);
                Tensor tokens = device.allocate(DType.BF16, 17, 328)) {
            refused(
                    () -> step.handle().route(ids, weights, fixture.stream()),
                    "rank 1: route got 17 tokens",
                    "maxTokens=16");
            refused(
                    () -> step.handle().dispatch(tokens, step.received(), fixture.stream()),
                    "rank 1: dispatch got 17 tokens",
                    "maxTokens=16");
        }
    }

    private static void overlaps(GroupFixture fixture, Step step) {
        Received in = step.received();
        Consumer<Received> dispatch = other -> step.handle().dispatch(step.tokens(), other, fixture.stream());
        boolean expertMajor = in.layout() == Layout.EXPERT_MAJOR;
        Tensor counts = expertMajor ? in.expertCounts() : in.rankCounts();
        for (Tensor under : List.of(in.tokens(), step.tokens(), step.ids(), step.weights())) {
            Tensor inside = Tensor.wrap(under.address(), DType.INT32, counts.size(0));
            Received wrong = expertMajor
                    ? Received.expertMajor(in.tokens(), inside)
                    : Received.rankMajor(in.tokens(), inside, in.ids(), in.weights());
            refused(() -> dispatch.accept(wrong), "Counts", "overlap");
        }
        if (!expertMajor) {
            Tensor weights = Tensor.wrap(in.ids().address(), DType.FP32, 3, 16, 8);
            refused(
                    () -> dispatch.accept(Received.rankMajor(in.tokens(), counts, in.ids(), weights)),
                    "received ids and received weights");
        }
    }

    private static void wrongTensors(GroupFixture fixture, Step step) {
        EpHandle handle = step.handle();
        Stream stream = fixture.stream();
        long tokens = step.tokens().address();
        Consumer<Tensor> dispatch = tensor -> handle.dispatch(tensor, step.received(), stream);
        refused(() -> dispatch.accept(step.tokens().slice(0, 15)), "15 rows", "route was given 16");
        refused(() -> dispatch.accept(Tensor.wrap(tokens, DType.FP16, 16, 328)), "BF16[16, 328]");
        refused(() -> dispatch.accept(Tensor.wrap(tokens, DType.BF16, 16, 327)), "BF16[16, 327]");
        refused(() -> dispatch.accept(Tensor.wrap(tokens, DType.BF16, 16, 328, 1)), "[16, 328, 1]");
        refused(() -> dispatch.accept(Tensor.wrap(64, DType.BF16, 16, 328)), "in the memory of");
        Tensor aliased = Tensor.wrap(step.received().tokens().address(), DType.BF16, 16, 328);
        refused(() -> dispatch.accept(aliased), "overlap");
        refused(() -> handle.route(step.weights(), step.weights(), stream), "INT32 or INT64");
        refused(() -> handle.route(step.ids(), step.weights().slice(0, 3), stream), "FP32[16, 8]");
        Received tooSmall = Received.expertMajor(step.tokens(), step.ids());
        refused(() -> handle.dispatch(step.tokens(), tooSmall, stream), "rank 1: dispatch");
    }

    private static void outOfOrder(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            Stream stream = fixture.stream();
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            Step sameLane = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            step.load(fixture.randomBatch(1, 16));
            sameLane.load(fixture.randomBatch(2, 16));
            Expect.refusal(STATE, () -> step.dispatch(stream), "call route first");
            step.route(stream);
            sameLane.route(stream);
            Expect.refusal(STATE, () -> step.combine(stream), "call dispatch");
            Expect.refusal(STATE, () -> step.handle().complete(stream), "nothing pending");

            step.handle().sendDispatch(step.tokens(), step.received(), stream);
            Expect.refusal(STATE, () -> sameLane.dispatch(stream), "lane 0", "dispatch is pending");
            Expect.refusal(STATE, () -> sameLane.handle().complete(stream), "nothing pending");
            Expect.refusal(STATE, () -> step.combine(stream), "dispatch is pending");
            Expect.refusal(STATE, () -> step.route(stream), "call complete first");
            step.handle().complete(stream);

            step.combine(stream);
            sameLane.dispatch(stream);
            sameLane.combine(stream);
            step.check();
            sameLane.check();
        }
    }

    private static void useAfterClose(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            Stream stream = fixture.stream();
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            Step other = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            step.load(fixture.randomBatch(1, 16));
            other.load(fixture.randomBatch(2, 16));

            Tensor ids = communicator.device().allocate(DType.INT64, 16, 8);
            step.handle().route(ids.slice(0, 16), step.weights(), stream);
            ids.close();
            Expect.refusal(STATE, () -> step.dispatch(stream), "given to route", "closed");

            step.route(stream);
            step.handle().sendDispatch(step.tokens(), step.received(), stream);
            step.handle().close();
            step.handle().close();
            Expect.refusal(STATE, () -> step.route(stream), "open handle");
            Expect.refusal(STATE, () -> other.enqueue(stream), "closed with a dispatch pending");

            fixture.group().close();
            Expect.refusal(STATE, () -> other.route(stream), "open group");
        }
    }

    private static void disagreement(Communicator communicator) {
        boolean odd = communicator.rank() == 2;
        Map<String, UnaryOperator<EpConfig.Builder>> changes = new LinkedHashMap<>();
        changes.put("hidden: rank 0 has 328, but rank 2 has 64", config -> config.hidden(64));
        changes.put("experts", config -> config.experts(33));
        changes.put("topK", config -> config.topK(4));
        changes.put("maxTokens", config -> config.maxTokens(8));
        changes.put("dtype", config -> config.dtype(DType.FP16));
        changes.put("lanes", config -> config.lanes(1));
        changes.put("transfer", config -> config.transfer(Transfer.PULL));
        changes.put("stagingBudget", config -> config.stagingBudget(1 << 20));
        changes.put("placement", config -> config.placement(Placement.ofTable(3, new int[32])));
        changes.forEach((field, change) -> {
            EpConfig config = (odd ? change.apply(small()) : small()).build();
            refused(() -> EpGroup.create(communicator, config), "disagree on " + field);
        });
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            Layout layout = odd ? Layout.RANK_MAJOR : Layout.EXPERT_MAJOR;
            refused(() -> fixture.group().newHandle(layout), "disagree on layout");
            fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN).run(fixture.randomBatch(1, 16));
        }
    }
}
