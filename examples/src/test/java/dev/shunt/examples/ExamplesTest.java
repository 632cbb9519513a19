package dev.shunt.examples;

import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Each example checks its own results, and throws if they are wrong. */
class ExamplesTest {
    @ParameterizedTest
    @ValueSource(
            classes = {
                FirstStep.class,
                DecodeLoop.class,
                Prefill.class,
                Disaggregated.class,
                Refit.class,
                Survivor.class,
                Rebalance.class,
                Interop.class
            })
    void runsToItsEnd(Class<?> example) throws ReflectiveOperationException {
        example.getMethod("main", String[].class).invoke(null, (Object) new String[0]);
    }

    @Test
    void qwen3LayerIsWithinOnePercentOfPyTorch() {
        assumeTrue(Boolean.getBoolean("shunt.cuda") || Device.auto().isCuda(), "cuBLAS needs a GPU");
        String layer = "../ep-test/src/test/resources/moe/qwen3";
        Qwen3Layer.main(new String[] {layer + ".safetensors", layer + ".expected.safetensors"});
    }

    @Test
    void wrongResultIsNoticed() {
        try (Stream stream = Device.cpu().newStream();
                Tensor tensor = Device.cpu().allocate(DType.BF16, 2)) {
            Values.write(new float[] {1, 8}, tensor, stream);
            assertThatThrownBy(() -> Values.expect(tensor, new float[] {1, 7}, 1.0 / 14, stream))
                    .hasMessage("element 1 is 8.0, not 7.0");
        }
    }
}
