package dev.shunt.device.internal.host;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;

class DescriptorsTest {
    @Test
    void descriptorIsHandedOutOnlyByItsKeyAndWhileItIsOffered() throws IOException {
        Cleanup owner = new Cleanup();
        String offer = Descriptors.offer(owner.add(Libc.memfd_create("offered", 0), Descriptors::close), owner);

        int fetched = Descriptors.fetch(offer);
        assertThatThrownBy(() -> Descriptors.fetch(offer + "0")).isInstanceOf(ShuntException.class);
        owner.close();

        assertThat(Files.readSymbolicLink(Path.of("/proc/self/fd/" + fetched)).toString())
                .contains("memfd:offered");
        assertThatThrownBy(() -> Descriptors.fetch(offer)).hasMessageContaining("released");
        Descriptors.close(fetched);
    }
}
