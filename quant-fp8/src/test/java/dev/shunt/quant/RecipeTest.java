package dev.shunt.quant;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.device.DType;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class RecipeTest {
    @Test
    void partialBlocksHaveScales() {
        assertThat(Recipe.fp8(128, 128).scaleShape(3, 130, 257)).containsExactly(3, 2, 3);
        assertThat(Recipe.fp8(1, Recipe.WHOLE).scaleShape(5, 37)).containsExactly(5, 1);
        assertThat(Recipe.fp8(128, 128).scaleShape(300)).containsExactly(3);
        assertThat(Recipe.mxfp8().along(0).scaleShape(33, 4, 5)).containsExactly(2, 4, 5);
        assertThat(Recipe.mxfp8().scaleShape(0, 33)).containsExactly(0, 2);
    }

    @Test
    void columnMajorStrideIsAMultipleOfSixteenBytes() {
        assertThat(ScaleLayout.COLUMN_MAJOR.shapeFor(DType.FP32, 2, 5, 56)).containsExactly(2, 56, 8);
        assertThat(ScaleLayout.COLUMN_MAJOR.shapeFor(DType.E8M0, 17, 224)).containsExactly(224, 32);
    }

    @Test
    void tiledLayoutsArePadded() {
        assertThat(ScaleLayout.PACKED_COLUMN_MAJOR.typeFor(DType.E8M0)).isEqualTo(DType.INT32);
        assertThat(ScaleLayout.PACKED_COLUMN_MAJOR.shapeFor(DType.E8M0, 2, 5, 57))
                .containsExactly(2, 15, 8);
        assertThat(ScaleLayout.SWIZZLED_128X4.shapeFor(DType.E4M3, 2, 129, 5)).containsExactly(2, 256, 8);
        assertThatThrownBy(() -> ScaleLayout.SWIZZLED_128X4.typeFor(DType.FP32)).hasMessageContaining("one byte");
    }

    @ParameterizedTest
    @ValueSource(floats = {0, -1, Float.NaN, Float.POSITIVE_INFINITY, Float.MIN_VALUE})
    void givenScaleThatCannotBeDividedByIsRefused(float scale) {
        assertThatThrownBy(() -> Recipe.nvfp4(scale)).hasMessageContaining("but is " + scale);
        assertThatThrownBy(() -> Recipe.fp8PerTensor(scale)).hasMessageContaining("but is " + scale);
    }

    @Test
    void recipesThatMeanTheSameAreEqual() {
        assertThat(Recipe.mxfp8().withRoundScales().along(-1))
                .isEqualTo(Recipe.mxfp8())
                .hasSameHashCodeAs(Recipe.mxfp8());
        assertThat(Recipe.fp8(1, 32).withRoundScales()).isNotEqualTo(Recipe.mxfp8());
    }

    @Test
    void impossibleBlocksAreRefused() {
        assertThatThrownBy(() -> Recipe.fp8(0, 128)).hasMessageContaining("0x128");
        assertThatThrownBy(() -> Recipe.fp8(2, 2).along(0)).hasMessageContaining("fp8(1, length)");
        assertThatThrownBy(() -> Recipe.mxfp8().along(2).scaleShape(4, 4)).hasMessageContaining("dimension 2");
    }
}
