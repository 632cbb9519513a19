package dev.shunt.device.internal;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

class DeferredFreesTest {
    @Test
    void freeWaitsUntilNoRankCanBeSpinning() {
        Object commId = new Object();
        Object other = new Object();
        List<String> freed = new ArrayList<>();
        DeferredFrees.hold(commId);
        DeferredFrees.hold(other);
        DeferredFrees.submit(() -> freed.add("first"));

        DeferredFrees.drain(commId);
        DeferredFrees.release(other);
        assertThat(freed).isEmpty();

        DeferredFrees.drain(commId);
        DeferredFrees.submit(() -> freed.add("second"));
        assertThat(freed).containsExactly("first");

        DeferredFrees.release(commId);
        DeferredFrees.submit(() -> freed.add("third"));
        assertThat(freed).containsExactly("first", "second", "third");
    }
}
