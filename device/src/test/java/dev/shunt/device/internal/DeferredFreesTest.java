package dev.shunt.device.internal;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

class DeferredFreesTest {
    @Test
    void freeWaitsUntilNoTeamCanBeSpinning() {
        Object team = new Object();
        Object other = new Object();
        List<String> freed = new ArrayList<>();
        DeferredFrees.hold(team);
        DeferredFrees.hold(other);
        DeferredFrees.submit(() -> freed.add("first"));

        DeferredFrees.drain(team);
        DeferredFrees.release(other);
        assertThat(freed).isEmpty();

        DeferredFrees.drain(team);
        DeferredFrees.submit(() -> freed.add("second"));
        assertThat(freed).containsExactly("first");

        DeferredFrees.release(team);
        DeferredFrees.submit(() -> freed.add("third"));
        assertThat(freed).containsExactly("first", "second", "third");
    }
}
