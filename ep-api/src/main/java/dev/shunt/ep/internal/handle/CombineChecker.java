package dev.shunt.ep.internal.handle;

import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.ep.Gradients;
import dev.shunt.ep.kernels.internal.args.CombineTensors;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Checks what a combine has on the tokens' side, once the experts' output has been. It allocates only when it throws.
 */
final class CombineChecker {
    private final CallChecker check;
    private final Geometry geometry;
    private final RoutingState routing;
    private final CombineTensors tensors = new CombineTensors();

    CombineChecker(CallChecker check, Geometry geometry, RoutingState routing) {
        this.check = check;
        this.geometry = geometry;
        this.routing = routing;
    }

    CombineTensors forward(
            Tensor expertOutput, @Nullable Tensor weights, List<Tensor> addends, Tensor output, int batch) {
        checkSums("output", output, batch);
        check.written("output", output);
        for (int i = 0; i < addends.size(); i++) {
            Tensor addend = addends.get(i);
            checkSums("an addend", addend, batch);
            if (addend.address() != output.address() || addend.dtype() != output.dtype()) {
                check.read("an addend", addend);
            }
        }
        checkWeights(weights, batch);
        checkRows("expertOutput", expertOutput);
        return tensors.set(expertOutput, weights, addends, output);
    }

    CombineTensors backward(Gradients ofRows, Gradients ofTokens, int batch) {
        check.batch("ofTokens.rows", ofTokens.rows(), batch, geometry.dtype(), geometry.hidden());
        check.batch("ofTokens.weights", ofTokens.weights(), batch, DType.FP32, geometry.topK());
        check.written("ofTokens.rows", ofTokens.rows());
        check.written("ofTokens.weights", ofTokens.weights());
        check.read("ofRows.weights", ofRows.weights());
        checkRows("ofRows.rows", ofRows.rows());
        return tensors.set(ofRows.rows(), null, List.of(), ofTokens.rows());
    }

    private void checkRows(String name, Tensor rows) {
        check.read(name, rows);
        check.inWindow(name, rows);
    }

    private void checkSums(String name, Tensor sums, int batch) {
        check.batch(name, sums, batch, sums.dtype() == DType.FP32 ? DType.FP32 : geometry.dtype(), geometry.hidden());
    }

    private void checkWeights(@Nullable Tensor weights, int batch) {
        if (weights == null) {
            if (geometry.weighsInCombine() && routing.lacksWeights()) {
                throw check.wrongState("applies weights, but route was given none; give them to one of the two, or use "
                        + "withWeightsInCombine(false)");
            }
            return;
        }
        if (!geometry.isExpertMajor()) {
            throw check.refusal("got weights, but the handle is " + geometry.layout()
                    + ", where a row stands for all of a rank's experts; give them to route, or use EXPERT_MAJOR");
        }
        check.batch("weights", weights, batch, DType.FP32, geometry.topK());
        check.read("weights", weights);
    }
}
