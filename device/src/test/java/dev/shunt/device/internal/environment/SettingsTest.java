package dev.shunt.device.internal.environment;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.device.Device;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class SettingsTest {
    @ParameterizedTest
    @ValueSource(strings = {"5s", "0", "-1", "1.5", "1e3", "99999999999999999999", "101"})
    void valueThatDoesNotParseNamesItsVariable(String value) {
        assertThatThrownBy(() -> new Settings(Map.of("LIMIT", value)).number("LIMIT", 1, 100))
                .hasMessageContainingAll("LIMIT", "1 to 100", value);
    }

    // One test, since the choice in code lasts as long as the process.
    @Test
    void cacheIsWhereCodeSaysOrElseTheMostSpecificVariable(@TempDir Path chosen) {
        Map<String, String> variables = new HashMap<>(Map.of("HOME", "/home"));
        Settings settings = new Settings(variables);
        assertThat(settings.cacheDirectory()).hasToString("/home/.cache/shunt");
        variables.put("XDG_CACHE_HOME", "/caches");
        assertThat(settings.cacheDirectory()).hasToString("/caches/shunt");
        variables.put("SHUNT_CACHE_DIR", "/kernels");
        assertThat(settings.cacheDirectory()).hasToString("/kernels");

        Device.useCacheDirectory(chosen);
        assertThat(settings.cacheDirectory()).isEqualTo(chosen);
    }

    @ParameterizedTest
    @CsvSource({"106, 106", "0x6a, 106", "0152, 106", "-1, -1"})
    void ncclsNumbersAreWrittenAsInC(String text, long value) {
        assertThat(new Settings(Map.of("NCCL_IB_TC", text)).number("NCCL_IB_TC", -1, 255))
                .contains(value);
    }

    @Test
    void environmentComesBeforeTheUsersFileAndThatBeforeTheSystems(@TempDir Path home) throws IOException {
        Path system = Files.writeString(home.resolve("system"), "NCCL_IB_TC=1\nNCCL_IB_SL=2\n");
        Path named = Files.writeString(home.resolve("named"), "NCCL_IB_TC=3\n");
        Files.writeString(home.resolve(".nccl.conf"), "NCCL_IB_TC=4\nNCCL_IB_TC=5\nSHUNT_NODE=a\n");

        assertThat(NcclFiles.read(Map.of("HOME", home.toString()), system))
                .containsEntry("NCCL_IB_TC", "4")
                .containsEntry("NCCL_IB_SL", "2");
        assertThat(new Settings(Map.of("HOME", home.toString(), "NCCL_CONF_FILE", named.toString())).text("NCCL_IB_TC"))
                .contains("3");
        assertThat(new Settings(Map.of("HOME", home.toString(), "NCCL_IB_TC", "6")).text("NCCL_IB_TC"))
                .contains("6");
        assertThat(new Settings(Map.of("HOME", home.toString())).text("SHUNT_NODE"))
                .isEmpty();
    }

    @ParameterizedTest
    @ValueSource(
            strings = {
                "NCCL_IB_HCA==mlx5_0:1",
                "\uFEFFNCCL_IB_HCA==mlx5_0:1\r\n",
                "#NCCL_IB_HCA=x\n\nnonsense\n export nccl_ib_hca = =mlx5_0:1 \nOTHER=1"
            })
    void ncclsFileIsReadAsPeopleSaveIt(String text, @TempDir Path folder) throws IOException {
        Path file = Files.writeString(folder.resolve("nccl.conf"), text);

        assertThat(new Settings(Map.of("NCCL_CONF_FILE", file.toString())).text("NCCL_IB_HCA"))
                .contains("=mlx5_0:1");
    }

    @Test
    void blanksAreIgnored() {
        Settings settings = new Settings(Map.of("PADDED", " 42\r", "BLANK", " "));

        assertThat(settings.number("PADDED", 1, 100)).contains(42L);
        assertThat(settings.number("BLANK", 1, 100)).isEmpty();
    }
}
