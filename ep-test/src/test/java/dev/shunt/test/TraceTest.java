package dev.shunt.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.tuple;

import dev.shunt.cli.launch.ThreadLauncher;
import dev.shunt.device.Device;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.List;
import jdk.jfr.Recording;
import jdk.jfr.consumer.RecordedEvent;
import jdk.jfr.consumer.RecordingFile;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class TraceTest {
    private static final EpConfig CONFIG = EpConfig.lowLatency()
            .experts(4)
            .topK(4)
            .hidden(8)
            .maxTokens(4)
            .counters(true)
            .build();

    @Test
    void recordingHasSetUpOperationsErrorsAndCounters(@TempDir Path folder) throws IOException {
        Path file = folder.resolve("run.jfr");
        try (Recording recording = new Recording()) {
            recording.enable("dev.shunt.Peer").with("period", "endChunk");
            recording.enable("dev.shunt.Expert").with("period", "endChunk");
            recording.start();
            new ThreadLauncher(List.of(Device.cpu())).run(2, communicator -> {
                try (GroupFixture fixture = new GroupFixture(communicator, CONFIG)) {
                    Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN.withSplit(Split.COMBINE));
                    step.run(fixture.randomBatch(1, 3));
                    assertThatThrownBy(() -> step.handle().complete(fixture.stream()))
                            .isInstanceOf(IllegalStateException.class);
                    communicator.barrier();
                    if (communicator.rank() == 0) {
                        recording.stop();
                    }
                    communicator.barrier();
                }
            });
            recording.dump(file);
        }

        List<RecordedEvent> events = RecordingFile.readAllEvents(file);
        assertThat(ofRankOne(events, "SetUp"))
                .extracting(event -> event.getString("call"))
                .containsExactly("EpGroup.create", "newHandle");
        assertThat(ofRankOne(events, "Operation"))
                .extracting(event -> event.getString("call"), event -> event.getLong("size"))
                .containsExactly(
                        tuple("route", 3L), tuple("dispatch", 3L), tuple("sendCombine", 3L), tuple("complete", 3L));
        assertThat(ofRankOne(events, "Peer"))
                .extracting(event -> event.getInt("peer"), event -> event.getLong("bytes"))
                .containsExactlyInAnyOrder(tuple(0, 2 * 3 * 16L), tuple(1, 0L));
        assertThat(ofRankOne(events, "Expert"))
                .extracting(event -> event.getLong("rows"))
                .containsExactly(3L, 3L, 3L, 3L);
        assertThat(named(events, "Error")).hasSize(2).allSatisfy(event -> assertThat(event.getString("message"))
                .contains("complete has nothing pending"));
    }

    private static List<RecordedEvent> named(List<RecordedEvent> events, String name) {
        return events.stream()
                .filter(event -> event.getEventType().getName().equals("dev.shunt." + name))
                .sorted(Comparator.comparing(RecordedEvent::getStartTime))
                .toList();
    }

    private static List<RecordedEvent> ofRankOne(List<RecordedEvent> events, String name) {
        return named(events, name).stream()
                .filter(event -> event.getInt("rank") == 1)
                .toList();
    }
}
