package dev.shunt.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.check.CheckFailure;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.stress.DeviceCheck;
import dev.shunt.test.harness.stress.ResourceUsage;
import java.nio.ByteBuffer;
import java.util.List;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/** The checks must be able to fail. */
class HarnessTest {
    private final Communicator alone = Communicator.local(1, Device.cpu()).get(0);
    private final GroupFixture fixture = new GroupFixture(
            alone,
            EpConfig.lowLatency().experts(4).topK(2).hidden(8).maxTokens(4).build());

    @AfterEach
    void close() {
        fixture.close();
        alone.close();
    }

    @Test
    void oneWrongBitAnywhereIsFound() {
        Step step = fixture.newStep(Layout.RANK_MAJOR, Usage.PLAIN);
        step.run(fixture.randomBatch(1, 3));
        Received in = step.received();
        for (Tensor tensor : List.of(in.tokens(), in.rankCounts(), in.ids(), in.weights(), step.output())) {
            for (long at = tensor.address() - 1; at <= tensor.address() + tensor.bytes(); at++) {
                flipBit(at);
                assertThatThrownBy(step::check).isInstanceOf(CheckFailure.class);
                flipBit(at);
            }
        }
        step.check();
    }

    private static void flipBit(long address) {
        HostMemory.putShort(address, (short) (HostMemory.getShort(address) ^ 1));
    }

    @Test
    void deviceCheckCountsWrongBytesAndPoisonsForTheNextStep() {
        try (Cleanup cleanup = new Cleanup();
                Stream stream = Device.cpu().newStream();
                Tensor got = Device.cpu().allocate(DType.UINT8, 5);
                Tensor expected = Device.cpu().allocate(DType.UINT8, 5)) {
            DeviceCheck deviceCheck = new DeviceCheck(Backend.of(Device.cpu()), 1, stream, cleanup);
            got.copyFrom(ByteBuffer.wrap(new byte[] {0, 1, 0, 0, 1}), stream);
            deviceCheck.enqueue(got, expected);
            assertThat(deviceCheck.wrongBytes()).isEqualTo(2);
            deviceCheck.enqueue(got, expected);
            assertThat(deviceCheck.wrongBytes()).isEqualTo(7);
        }
    }

    @Test
    void eachKindOfLeakFailsTheSoak() {
        ResourceUsage before = new ResourceUsage(0, 0, 0, 0, 0);
        for (ResourceUsage after : List.of(
                new ResourceUsage(1, 0, 0, 0, 0),
                new ResourceUsage(0, 1 << 25, 0, 0, 0),
                new ResourceUsage(0, 0, 1 << 25, 0, 0),
                new ResourceUsage(0, 0, 0, 1, 0),
                new ResourceUsage(0, 0, 0, 0, 1))) {
            assertThatThrownBy(() -> after.expectLevelWith(before)).isInstanceOf(CheckFailure.class);
        }
    }
}
