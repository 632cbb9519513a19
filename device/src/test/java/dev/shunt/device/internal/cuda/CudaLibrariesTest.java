package dev.shunt.device.internal.cuda;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.device.internal.environment.Settings;
import java.nio.file.Path;
import java.util.Map;
import org.junit.jupiter.api.Test;

class CudaLibrariesTest {
    @Test
    void cudaHomeComesBeforeTheLoaderPathAndConda() {
        Settings settings = new Settings(Map.of("CUDA_HOME", "/a", "LD_LIBRARY_PATH", "/b::/c", "CONDA_PREFIX", "/d"));

        assertThat(CudaLibraries.searchPath(settings))
                .map(Path::toString)
                .containsSubsequence("/a/lib64", "/b", "/c", "/d/lib", "/usr/local/cuda/lib64");
    }
}
