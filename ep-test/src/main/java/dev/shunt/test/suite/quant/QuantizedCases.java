package dev.shunt.test.suite.quant;

import static dev.shunt.test.harness.check.Expect.refused;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.CombineFormat;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Forwarding;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Transfer;
import dev.shunt.ep.config.ZeroCopy;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.Quantizer;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.reference.Token;
import dev.shunt.test.suite.comm.NetworkCases;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.ArrayList;
import java.util.List;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;

/** Dispatch that quantizes or forwards scales, and combine that compresses. */
public record QuantizedCases(Algorithm algorithm) {
    private static final Recipe FP8 = Recipe.fp8(1, 128);
    private static final Forwarding MX = new Forwarding(DType.E4M3, DType.E8M0, 11);
    private static final Usage COLUMNS = Usage.PLAIN.withScales(ScaleLayout.COLUMN_MAJOR);
    private static final Usage IN_WINDOWS = Usage.PLAIN.withWindows(Usage.Windows.ALL);

    public List<Case> all() {
        List<Case> cases = new ArrayList<>();
        for (int hidden : new int[] {7168, 2880, 37}) {
            cases.add(quantizing("fp8/hidden=" + hidden, hidden, FP8, CombineFormat.FP8));
            cases.add(quantizing("mxfp8AndNvfp4/hidden=" + hidden, hidden, Recipe.mxfp8(), CombineFormat.NVFP4));
        }
        cases.addAll(List.of(
                forwarding(MX),
                forwarding(new Forwarding(DType.FP4X2, DType.E4M3, 21)),
                forwarding(new Forwarding(DType.E5M2, DType.BF16, 3)),
                forwarding(new Forwarding(DType.FP32, DType.FP32, 1)),
                new Case("quantized/dispatchEqualsQuantizingAndThenForwarding", 2, this::sameAsForwarding),
                new Case("quantized/fewRowsAreCutAmongManyBlocks", 2, this::cutRows),
                new Case("quantized/graphQuantizesEachReplaysTokens", 3, this::graph),
                new Case("quantized/zeroCopyOnLendsScalesAndShares", 3, this::zeroCopyOn),
                new Case("quantized/wrongScalesAreRefusedAndTheStepGoesOn", 2, this::refusals),
                NetworkCases.onNodes("quantized/acrossNodes", new int[] {0, 0, 1, 2, 1}, this::acrossNodes)));
        return cases;
    }

    private Case quantizing(String name, int hidden, Recipe recipe, CombineFormat format) {
        return new Case(
                "quantized/" + name,
                3,
                communicator -> inEveryMode(
                        communicator,
                        small().hidden(hidden).maxTokens(algorithm == Algorithm.LOW_LATENCY ? 13 : 7),
                        handle -> handle.withQuantizedDispatch(recipe).withQuantizedCombine(format)));
    }

    private Case forwarding(Forwarding tokens) {
        return new Case(
                "quantized/forwards/" + tokens.payloadType() + "," + tokens.scaleType(),
                3,
                communicator -> inEveryMode(communicator, small(), handle -> handle.withForwardedDispatch(tokens)));
    }

    private void acrossNodes(Communicator communicator) {
        inEveryMode(communicator, small(), handle -> handle.withQuantizedDispatch(FP8)
                .withQuantizedCombine(CombineFormat.FP8));
        inEveryMode(communicator, small(), handle -> handle.withForwardedDispatch(MX)
                .withQuantizedCombine(CombineFormat.NVFP4));
    }

    private void inEveryMode(Communicator communicator, EpConfig.Builder config, UnaryOperator<HandleConfig> quantize) {
        Fixtures.forEachLayout(communicator, config, quantize, Usage.PLAIN, (fixture, step) -> {
            int tokens = fixture.group().config().maxTokens();
            Batch batch = fixture.randomBatch(1, tokens);
            step.run(batch);
            if (algorithm == Algorithm.HIGH_THROUGHPUT) {
                step.runBackward(batch);
                step.runScaledBackward(batch);
            }
            int[] counts = IntStream.range(0, communicator.size())
                    .map(rank -> rank == 1 ? 0 : tokens - rank)
                    .toArray();
            Batch messy = Batch.generate(2, counts, Routers.messy(32, 8)).map(Token::withVariedOutputs);
            step.sibling(IN_WINDOWS).run(messy);
            if (algorithm == Algorithm.LOW_LATENCY) {
                step.sibling(Usage.PLAIN.withWindows(Usage.Windows.INPUTS)).run(messy);
            }
            step.sibling(COLUMNS.withWindows(Usage.Windows.ALL).withSplit(Split.BOTH))
                    .run(messy);
            // Ranks differ: some use zero-copy, and some stage.
            Usage own = communicator.rank() % 2 == 0 ? IN_WINDOWS : COLUMNS;
            step.sibling(own.withMisalignment(communicator.rank() < 2)).run(batch.map(Token::withVariedOutputs));
        });
    }

    private void sameAsForwarding(Communicator communicator) {
        for (int hidden : new int[] {7168, 2880, 37}) {
            Quantizer quantizer = CommunicatorImpl.of(communicator)
                    .collectives()
                    .together("a quantizer", () -> Quantizer.create(communicator.device(), FP8, DType.BF16));
            Forwarding tokens = new Forwarding(DType.E4M3, DType.FP32, (int) FP8.scaleShape(hidden)[0]);
            try (GroupFixture fixture =
                    new GroupFixture(communicator, small().hidden(hidden).build())) {
                HandleConfig plain = HandleConfig.of(Layout.EXPERT_MAJOR);
                Step quantizing = fixture.newStep(plain.withQuantizedDispatch(FP8), Usage.PLAIN);
                Step forwarding = fixture.newStep(plain.withForwardedDispatch(tokens), COLUMNS);
                Batch batch = fixture.randomBatch(hidden, 16).map(Token::withVariedOutputs);
                quantizing.run(batch);

                List.of(quantizing, forwarding).forEach(step -> step.load(batch));
                quantizer.quantize(quantizing.tokens(), forwarding.quantizedTokens(), fixture.stream());
                forwarding.route(fixture.stream());
                forwarding.handle().dispatch(forwarding.quantizedTokens(), quantizing.received(), fixture.stream());
                quantizing.checkErrors();
                quantizing.checkDispatch();
            }
        }
    }

    private void cutRows(Communicator communicator) {
        EpConfig.Builder config = small().hidden(2880).maxSms(7).transfer(Transfer.PUSH);
        UnaryOperator<HandleConfig> quantize =
                handle -> handle.withQuantizedDispatch(Recipe.mxfp8()).withQuantizedCombine(CombineFormat.NVFP4);
        Fixtures.forEachLayout(communicator, config, quantize, Usage.PLAIN, (fixture, step) -> {
            for (int tokens = 1; tokens <= 3; tokens++) {
                step.run(fixture.randomBatch(tokens, tokens).map(Token::withVariedOutputs));
            }
        });
    }

    private void graph(Communicator communicator) {
        UnaryOperator<HandleConfig> quantize =
                handle -> handle.withQuantizedDispatch(FP8.withRoundScales()).withQuantizedCombine(CombineFormat.FP8);
        Fixtures.forEachLayout(communicator, small(), quantize, COLUMNS, (fixture, step) -> {
            step.load(fixture.randomBatch(0, 16));
            Graph graph = fixture.capture(() -> step.enqueue(fixture.stream()));
            for (int seed = 1; seed <= 3; seed++) {
                step.load(fixture.randomBatch(seed, 16));
                graph.launch(fixture.stream());
                step.check();
            }
        });
    }

    private void zeroCopyOn(Communicator communicator) {
        if (CommunicatorImpl.of(communicator).topology().multiNode()) {
            refused(
                    () -> EpGroup.create(
                            communicator, small().zeroCopy(ZeroCopy.ON).build()),
                    "is internode");
            return;
        }
        UnaryOperator<HandleConfig> quantize =
                handle -> handle.withForwardedDispatch(MX).withQuantizedCombine(CombineFormat.NVFP4);
        Fixtures.forEachLayout(communicator, small().zeroCopy(ZeroCopy.ON), quantize, IN_WINDOWS, (fixture, step) -> {
            Batch batch = fixture.randomBatch(1, new int[] {16, 0, 5});
            step.run(batch);
            Step columns = step.sibling(COLUMNS.withWindows(Usage.Windows.INPUTS));
            columns.load(batch);
            if (algorithm == Algorithm.LOW_LATENCY && communicator.rank() != 1) {
                refused(() -> columns.dispatch(fixture.stream()), "row-major", "zero-copy is ON");
            }
            step.sibling(COLUMNS.withWindows(Usage.Windows.ALL)).run(batch);
        });
    }

    private void refusals(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            HandleConfig config = HandleConfig.of(Layout.EXPERT_MAJOR);
            HandleConfig disputed = communicator.rank() == 0 ? config : config.withQuantizedCombine(CombineFormat.FP8);
            refused(() -> fixture.group().newHandle(disputed), "the combine format");

            Step plain = fixture.newStep(config, Usage.PLAIN);
            Step step = fixture.newStep(config.withForwardedDispatch(MX), Usage.PLAIN);
            List.of(plain, step).forEach(either -> either.load(fixture.randomBatch(1, 16)));
            Stream stream = fixture.stream();
            List.of(plain, step).forEach(either -> either.route(stream));
            EpHandle handle = step.handle();
            Quantized tokens = step.quantizedTokens();
            Received in = step.received();

            refused(() -> handle.dispatch(tokens.payload(), in, stream), "pass a Quantized");
            refused(() -> plain.handle().dispatch(tokens, in, stream), "withForwardedDispatch");
            refused(() -> plain.handle().dispatch(plain.tokens(), in, stream), "delivers none");
            refused(() -> handle.dispatch(tokens, plain.received(), stream), "withScales");
            Quantized fewer = new Quantized(tokens.payload(), tokens.scales().slice(0, 15));
            refused(() -> handle.dispatch(fewer, in, stream), "E8M0[16, 11]", "E8M0[15, 11]");
            Received transposed = in.withScales(in.quantized().scales(), ScaleLayout.COLUMN_MAJOR);
            refused(() -> handle.dispatch(tokens, transposed, stream), "received scales", "column-major");
            Quantized aliased =
                    new Quantized(tokens.payload(), Tensor.wrap(in.tokens().address(), DType.UINT8, 16, 11));
            refused(() -> handle.dispatch(aliased, in, stream), "overlap");

            try (Received own = handle.allocateReceived(ScaleLayout.COLUMN_MAJOR)) {
                handle.dispatch(tokens, own, stream);
                step.checkErrors();
            }
            step.move(stream);
            step.check();
        }
    }

    private EpConfig.Builder small() {
        return Fixtures.small(algorithm);
    }
}
