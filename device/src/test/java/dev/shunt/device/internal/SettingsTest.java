package dev.shunt.device.internal;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.device.Device;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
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

    @Test
    void blanksAreIgnored() {
        Settings settings = new Settings(Map.of("PADDED", " 42\r", "BLANK", " "));

        assertThat(settings.number("PADDED", 1, 100)).contains(42L);
        assertThat(settings.number("BLANK", 1, 100)).isEmpty();
    }
}
