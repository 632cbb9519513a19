package dev.shunt.examples;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.Quantizer;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.reshard.Box;
import dev.shunt.reshard.Mesh;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import dev.shunt.reshard.Shard;
import dev.shunt.reshard.Sharding;
import java.util.Arrays;

/**
 * A trainer keeps {@code gate} and {@code up} apart, in BF16, on ranks 0 and 1. After each of its steps it refits a
 * running server on ranks 2 to 5, each of which fuses its quarter of both into one FP8 tensor.
 */
public final class Refit {
    private static final long[] SHAPE = {1024, 512};
    private static final Sharding TRAINER = Sharding.of(Mesh.startingAt(0, 2), Sharding.shard(0));
    private static final Sharding SERVER = Sharding.of(Mesh.startingAt(2, 4), Sharding.shard(0));
    private static final Recipe TILES = Recipe.fp8(128, 128);
    private static final int VERSIONS = 3;

    private Refit() {}

    public static void main(String[] arguments) {
        Ranks.run(6, Refit::run);
        System.out.println("the server served " + VERSIONS + " versions of the trainer's weights");
    }

    private static void run(Communicator communicator) {
        try (Stream stream = communicator.device().newStream();
                Resharder resharder = Resharder.create(communicator)) {
            if (communicator.rank() < 2) {
                train(communicator, resharder, stream);
            } else {
                serve(communicator, resharder, stream);
            }
            stream.synchronize();
            resharder.checkErrors();
        }
    }

    private static void train(Communicator communicator, Resharder resharder, Stream stream) {
        Box mine = TRAINER.boxOf(communicator.rank(), SHAPE).orElseThrow();
        try (Tensor gate = communicator.device().allocate(DType.BF16, mine.shape());
                Tensor up = communicator.device().allocate(DType.BF16, mine.shape());
                ReshardPlan plan = offer(resharder, gate, up)) {
            for (int version = 0; version < VERSIONS; version++) {
                Values.write(weightsOf("gate", version, mine), gate, stream);
                Values.write(weightsOf("up", version, mine), up, stream);
                plan.run(stream);
            }
        }
    }

    private static ReshardPlan offer(Resharder resharder, Tensor gate, Tensor up) {
        return resharder
                .plan()
                .add("gate", Shard.of(gate, TRAINER, SHAPE), Shard.NONE)
                .add("up", Shard.of(up, TRAINER, SHAPE), Shard.NONE)
                .build(); // collective: checks everything, on all ranks
    }

    private static ReshardPlan want(Resharder resharder, Quantized fused, Box mine) {
        Shard target = Shard.of(fused.payload())
                .withBox("gate", mine, 0, 0)
                .withBox("up", mine, 256, 0)
                .withScales(fused.scales(), ScaleLayout.ROW_MAJOR);
        return resharder.plan().add("gate_up", Shard.NONE, target, TILES).build();
    }

    private static void serve(Communicator communicator, Resharder resharder, Stream stream) {
        Box mine = SERVER.boxOf(communicator.rank(), SHAPE).orElseThrow();
        Quantizer model = Quantizer.create(communicator.device(), TILES, DType.BF16);
        // The weights never move, so the server's graph stays valid. This model only dequantizes them.
        try (Quantized fused = model.allocate(ScaleLayout.ROW_MAJOR, 512, 512);
                Tensor answer = communicator.device().allocate(DType.BF16, 512, 512);
                Graph request = stream.capture(() -> model.dequantize(fused, answer, stream));
                ReshardPlan plan = want(resharder, fused, mine)) {
            for (int version = 0; version < VERSIONS; version++) {
                plan.run(stream); // between two requests
                request.launch(stream);
                Values.expect(answer.slice(0, 256), weightsOf("gate", version, mine), 1.0 / 14, stream);
                Values.expect(answer.slice(256, 512), weightsOf("up", version, mine), 1.0 / 14, stream);
            }
        }
    }

    /** Some whole rows of a global tensor. */
    private static float[] weightsOf(String name, int version, Box rows) {
        float[] all = Values.random(name.hashCode() + (long) version, (int) (SHAPE[0] * SHAPE[1]));
        int first = (int) (rows.offset()[0] * SHAPE[1]);
        return Arrays.copyOfRange(all, first, first + (int) (rows.shape()[0] * SHAPE[1]));
    }
}
