package dev.shunt.device.internal.host;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Mapping;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SharedMemoryTest {
    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void sleepDropsThePagesAndKeepsTheAddresses(boolean shared) {
        Mapping mapping = new SharedMemory().allocate(1 << 20, shared);
        long middle = mapping.memory().address() + (1 << 19);
        HostMemory.putLong(middle, 42);

        mapping.sleep();

        assertThat(HostMemory.getLong(middle)).isZero();
        mapping.memory().release();
    }

    @Test
    void windowPastTwoGibibytesIsPrivateToItsUserHasNoNameAndOutlivesItsOwner() throws IOException {
        SharedMemory sharing = new SharedMemory();
        Mapping owned = sharing.allocate(5L << 30, true);
        Allocation mapped = sharing.map(owned.ticket()).memory();
        Path file = Path.of(owned.ticket().split(" ")[0]);
        HostMemory.putLong(owned.memory().address() + (5L << 30) - 8, 42);

        assertThat(PosixFilePermissions.toString(Files.getPosixFilePermissions(file)))
                .isEqualTo("rw-------");
        assertThat(Files.readSymbolicLink(file).toString())
                .startsWith("/memfd:")
                .endsWith("(deleted)");
        owned.memory().release();
        assertThat(HostMemory.getLong(mapped.address() + (5L << 30) - 8)).isEqualTo(42);
        mapped.release();
        assertThatThrownBy(() -> sharing.map(owned.ticket())).isInstanceOf(ShuntException.class);
        assertThat(Files.readString(Path.of("/proc/self/maps"))).doesNotContain("memfd:shunt");
    }
}
