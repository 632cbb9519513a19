package dev.shunt.test.failure;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.shunt.comm.Communicator;
import dev.shunt.device.Device;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.EpTest;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** What a new process says about its surroundings and its settings. */
class DiagnosisTest {
    @Test
    void commandNamesALimitOnDescriptorsThatIsTooLowToStart() throws IOException {
        assertThat(outputOf(List.of("sh", "-c", "ulimit -n 64 && exec \"$@\"", "sh"), List.of("../bin/ep_test")))
                .contains("the limit is 64; raise ulimit -n");
    }

    @Test
    void runningOutOfDescriptorsWhileConnectingIsNamed() throws IOException {
        List<String> job = epTest(List.of(), "--ranks", "16", "--disable-nvlink");

        assertThat(outputOf(List.of("sh", "-c", "ulimit -n 200 && SHUNT_TRANSPORT=tcp exec \"$@\"", "sh"), job))
                .contains("too few file descriptors", "raise ulimit -n")
                .doesNotContain("NoClassDefFoundError");
    }

    @Test
    void folderThatIsMountedNoexecIsNamed(@TempDir Path folder) throws IOException {
        List<String> mounted = List.of(
                "unshare", "-m", "sh", "-c", "mount -t tmpfs -o noexec none \"$0\" && exec \"$@\"", folder.toString());
        assumeTrue(outputOf(mounted, List.of("true")).isEmpty(), "it needs a mount namespace");

        assertThat(outputOf(mounted, epTest(List.of("-Dorg.bytedeco.javacpp.cachedir=" + folder))))
                .contains(folder.toString(), "mounted noexec", "-Dorg.bytedeco.javacpp.cachedir=FOLDER");
    }

    @Test
    void weightsThatAreLeftUnsaidWithHighThroughputAreWarnedOfOnce() throws IOException {
        assertThat(outputOf(
                        List.of(), Jvm.of(Handles.class, List.of(), List.of()).command()))
                .containsOnlyOnce("withWeightsInCombine")
                .containsSubsequence("left unsaid from here", "withWeightsInCombine");
    }

    private static List<String> epTest(List<String> options, String... flags) {
        List<String> arguments = new ArrayList<>(List.of("--device", "cpu"));
        arguments.addAll(List.of(flags));
        return Jvm.of(EpTest.class, options, arguments).command();
    }

    private static String outputOf(List<String> wrapper, List<String> command) throws IOException {
        List<String> words = new ArrayList<>(wrapper);
        words.addAll(command);
        Process process = new ProcessBuilder(words).redirectErrorStream(true).start();
        return new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
    }

    static final class Handles {
        private Handles() {}

        public static void main(String[] arguments) {
            HandleConfig unsaid = HandleConfig.of(Layout.EXPERT_MAJOR);
            make(EpConfig.lowLatency(), unsaid);
            make(EpConfig.highThroughput(), HandleConfig.of(Layout.FLAT));
            make(EpConfig.highThroughput(), unsaid.withWeightsInCombine(false));
            System.err.println("left unsaid from here");
            make(EpConfig.highThroughput(), unsaid);
            make(EpConfig.highThroughput(), unsaid);
        }

        private static void make(EpConfig.Builder config, HandleConfig handle) {
            try (Communicator alone = Communicator.local(1, Device.cpu()).get(0)) {
                EpGroup.create(
                                alone,
                                config.experts(2).topK(1).hidden(8).maxTokens(1).build())
                        .newHandle(handle);
            }
        }
    }
}
