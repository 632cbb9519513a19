package dev.shunt.test.suite.reshard;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.reshard.Box;
import dev.shunt.reshard.Refitter;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.reshard.Shard;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.reshard.ReshardFixture;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.elastic.ElasticJobs;
import java.time.Duration;
import java.util.List;
import java.util.OptionalLong;
import java.util.Set;

/**
 * Refits of two replicas that come and go. The trainer is ranks 0 and 1, and the replicas share another node, so each
 * forwards to the other. A rank's thread stands in for its processes.
 */
public final class FleetCases {
    private static final int RANKS = 6;
    private static final Duration DEADLINE = Duration.ofSeconds(2);
    private static final Set<Integer> FIRST = Set.of(2, 3);
    private static final Set<Integer> SECOND = Set.of(4, 5);
    private static final Set<Integer> BOTH = Set.of(2, 3, 4, 5);

    private FleetCases() {}

    public static List<Case> all() {
        return List.of(
                new Case("refit/fleet/deadReplicaIsReplacedFromALiveOne", RANKS, FleetCases::replace),
                new Case("refit/fleet/lateReplicaMissesARunAndGetsEverything", RANKS, FleetCases::late),
                new Case("refit/fleet/forwarderThatFailsInARunStopsNoOther", RANKS, FleetCases::failsInARun));
    }

    /** One process of a rank. */
    private static final class Member implements AutoCloseable {
        final Communicator fleet;
        final Refitter refitter;
        final Tensor bias;
        private final ReshardFixture fixture;

        Member(Communicator.Builder builder, ReshardFixture fixture) {
            this.fixture = fixture;
            fleet = builder.connect();
            fixture.poisonTargets();
            bias = fleet.device().allocate(DType.FP32, 8);
            Shard whole = Shard.of(bias).withBox("bias", Box.whole(8), 0);
            refitter = fixture.addTo(Refitter.builder(fleet))
                    .add("bias", fleet.rank() == 0 ? whole : Shard.NONE, fleet.rank() >= 2 ? whole : Shard.NONE)
                    .config(ReshardConfig.defaults().withBuckets(2, 90_000).withMaxSms(4))
                    .changesOnly(Refitter.Memory.DEVICE)
                    .checksum(true)
                    .build();
        }

        void step(long version, Set<Integer> updated, Set<Integer> sentEverything) {
            fixture.loadSources(version);
            Refitter.Result result = fleet.rank() < 2
                    ? refitter.run(version, updated, fixture.stream())
                    : refitter.run(fixture.stream());
            fixture.expectTargets(version);
            Expect.equal(result.updated(), updated, "the ranks updated to " + version);
            Expect.equal(result.sentEverything(), sentEverything, "the ranks sent all of " + version);
        }

        @Override
        public void close() {
            fleet.close();
            bias.close();
        }
    }

    private static ReshardFixture fixtureOn(Communicator world) {
        return new ReshardFixture(
                world,
                List.of(
                        RefitCases.toReplicas(
                                RANKS, ReshardFixtures.bf16("w", 200, 256).changingBy(0.02)),
                        RefitCases.quantized("q", Recipe.mxfp8(), DType.E4M3, ScaleLayout.SWIZZLED_128X4)),
                ReshardFixture.Memory.PLAIN);
    }

    private static Communicator.Builder builderOn(Communicator world) {
        return ElasticJobs.builder(world, RANKS).node(world.rank() < 2 ? "trainer" : "servers");
    }

    private static void replace(Communicator world) {
        Communicator.Builder builder = builderOn(world);
        boolean replaced = FIRST.contains(world.rank());
        try (ReshardFixture fixture = fixtureOn(world);
                Cleanup process = new Cleanup();
                Communicator servers = world.split(world.rank() < 2 ? 0 : 1, 0)) {
            Member member = process.add(new Member(builder, fixture), Member::close);
            member.step(1, BOTH, BOTH);
            world.barrier();
            if (replaced) {
                process.close();
            } else {
                member.step(2, SECOND, Set.of());
            }
            world.barrier();
            if (replaced) {
                member = process.add(new Member(builder, fixture), Member::close);
            }
            if (world.rank() >= 2) {
                Expect.equal(member.refitter.catchUp(servers, fixture.stream()), 2L, "the version caught up with");
                Expect.equal(member.refitter.version(), OptionalLong.of(2), "the version held");
                fixture.expectTargets(2);
            }
            member.step(3, BOTH, Set.of());
            world.barrier();
        }
    }

    private static void late(Communicator world) {
        try (ReshardFixture fixture = fixtureOn(world);
                Member member = new Member(builderOn(world).timeout(DEADLINE), fixture)) {
            member.step(1, BOTH, BOTH);
            world.barrier();
            if (FIRST.contains(world.rank())) {
                world.barrier();
                Expect.equal(
                        member.refitter.version(), OptionalLong.of(1), "the version of a replica that was left out");
            } else {
                member.step(2, SECOND, Set.of());
                world.barrier();
            }
            member.step(3, BOTH, FIRST);
            world.barrier();
        }
    }

    /** Rank 2 comes to a run, and then cannot do its part. */
    private static void failsInARun(Communicator world) {
        try (ReshardFixture fixture = fixtureOn(world);
                Member member = new Member(builderOn(world).timeout(DEADLINE), fixture)) {
            member.step(1, BOTH, BOTH);
            world.barrier();
            if (world.rank() == 2) {
                member.bias.close();
                Expect.refusal(
                        IllegalStateException.class, () -> member.refitter.run(fixture.stream()), "has been closed");
                Expect.equal(member.refitter.version(), OptionalLong.empty(), "the version after a failed run");
            } else {
                member.step(2, Set.of(3, 4, 5), Set.of(3, 4, 5));
                member.step(3, Set.of(3, 4, 5), Set.of());
            }
            world.barrier();
        }
    }
}
