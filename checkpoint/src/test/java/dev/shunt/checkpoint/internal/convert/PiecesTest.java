package dev.shunt.checkpoint.internal.convert;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.device.internal.Sizes;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.BlockFormat;
import java.util.BitSet;
import java.util.List;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class PiecesTest {
    @ParameterizedTest
    @CsvSource({
        "1, 7168, 18432, 128, 128",
        "5000, 3, 130, 1, 32",
        "2, 300, 70001, 128, 100",
        "1, 20000, 1000, 2147483647, 1",
        "1, 1, 20000000, 1, 128",
        "3, 0, 5, 1, 1"
    })
    void piecesAreSmallAndCoverEachElementAndScaleOnce(long matrices, long rows, long columns, int down, int across) {
        Pieces pieces = new Pieces(List.of(matrices, rows, columns), BlockFormat.of(Recipe.fp8(down, across)));
        BitSet values = new BitSet();
        BitSet scales = new BitSet();
        for (long index = 0; index < pieces.count(); index++) {
            Pieces.Piece piece = pieces.get(index);
            long first = piece.values().first();
            assertThat(piece.values().elements()).isLessThanOrEqualTo(1 << 23);
            assertThat(first / columns % rows % down + first % columns % across)
                    .as("the offset in a block")
                    .isZero();
            mark(values, piece.values());
            mark(scales, piece.scales());
        }
        assertThat(values.cardinality()).isEqualTo(matrices * rows * columns).isEqualTo(values.length());
        assertThat(scales.cardinality())
                .isEqualTo(matrices * Sizes.ceilDiv(rows, down) * Sizes.ceilDiv(columns, across))
                .isEqualTo(scales.length());
    }

    private static void mark(BitSet marked, Pieces.Box box) {
        for (int row = 0; row < box.matrices() * box.rows(); row++) {
            int from = (int) (box.first() + row * box.pitch());
            assertThat(marked.get(from, from + box.columns()).isEmpty()).isTrue();
            marked.set(from, from + box.columns());
        }
    }
}
