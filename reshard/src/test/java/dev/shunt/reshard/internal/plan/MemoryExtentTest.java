package dev.shunt.reshard.internal.plan;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.device.DType;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.BitSet;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;

class MemoryExtentTest {
    private static final long[] WHOLE = {4, 5, 6};

    @Property(tries = 2000, seed = "1")
    void boxesOfOneArrayOverlapJustWhenTheyShareAnElement(@ForAll long seed) {
        SplittableRandom random = new SplittableRandom(seed);
        Cuboid first = boxOf(random);
        Cuboid second = boxOf(random);

        assertThat(footprintOf(first).mayOverlap(footprintOf(second)))
                .as(first + " and " + second)
                .isEqualTo(first.meets(second));
    }

    @Property(tries = 2000, seed = "2")
    void anyViewsThatShareAByteAreFound(@ForAll long seed) {
        SplittableRandom random = new SplittableRandom(seed);
        List<MemoryExtent> views = new ArrayList<>();
        List<BitSet> bytes = new ArrayList<>();
        for (int view = 0; view < 2; view++) {
            long address = random.nextInt(40);
            long[] shape = random.longs(2, 1, 5).toArray();
            long[] strides = random.longs(2, 0, 12).map(stride -> 2 * stride).toArray();
            BitSet own = new BitSet();
            for (int index = 0; index < shape[0] * shape[1]; index++) {
                int first = (int) (address + index / shape[1] * strides[0] + index % shape[1] * strides[1]);
                own.set(first, first + 2);
            }
            views.add(MemoryExtent.of(address, shape, strides, 2));
            bytes.add(own);
            assertThat(views.get(view).mayOverlapItself() || own.cardinality() == 2 * shape[0] * shape[1])
                    .isTrue();
        }

        assertThat(views.get(0).mayOverlap(views.get(1)) || !bytes.get(0).intersects(bytes.get(1)))
                .isTrue();
    }

    private static Cuboid boxOf(SplittableRandom random) {
        long[] from = Arrays.stream(WHOLE).map(random::nextLong).toArray();
        return new Cuboid(
                from,
                IntStream.range(0, 3)
                        .mapToLong(d -> 1 + random.nextLong(from[d], WHOLE[d]))
                        .toArray());
    }

    private static MemoryExtent footprintOf(Cuboid box) {
        View view = new View(0, 0, -1, DType.BF16, WHOLE, View.denseStrides(WHOLE));
        return MemoryExtent.of(1000 + view.offsetOf(box.from()), box.shape(), view.byteStrides(3), 2);
    }
}
