package dev.shunt.device.internal;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

class ReclaimerTest {
    @Test
    void freeWaitsUntilNoTeamCanBeSpinning() {
        Object team = new Object();
        Object other = new Object();
        List<String> freed = new ArrayList<>();
        Reclaimer.hold(team);
        Reclaimer.hold(other);
        Reclaimer.submit(() -> freed.add("first"));

        Reclaimer.drain(team);
        Reclaimer.release(other);
        assertThat(freed).isEmpty();

        Reclaimer.drain(team);
        Reclaimer.submit(() -> freed.add("second"));
        assertThat(freed).containsExactly("first");

        Reclaimer.release(team);
        Reclaimer.submit(() -> freed.add("third"));
        assertThat(freed).containsExactly("first", "second", "third");
    }
}
