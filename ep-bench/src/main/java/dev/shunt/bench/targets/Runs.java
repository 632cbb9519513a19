package dev.shunt.bench.targets;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import dev.shunt.bench.EpBench;
import dev.shunt.bench.ReshardBench;
import dev.shunt.cli.common.BaseCommand;
import dev.shunt.cli.common.Commands;
import dev.shunt.device.ShuntException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Runs benchmark commands in this process, each only once, and keeps their JSON lines. */
final class Runs {
    private static final ObjectMapper JSON = new ObjectMapper();

    private final Map<String, List<JsonNode>> done = new LinkedHashMap<>();
    private final boolean validate;

    Runs(boolean validate) {
        this.validate = validate;
    }

    /** Some operations of one run, taken together. Routing has no floor of its own. */
    record Timing(double micros, double floorMicros, long floorBytes, long linkBytes) {
        double ratio() {
            return micros / floorMicros;
        }
    }

    /** {@code command} starts with its name. With no {@code operations}, all count. */
    Timing of(String command, String... operations) {
        List<JsonNode> lines = done.computeIfAbsent(command, this::run).stream()
                .filter(line -> operations.length == 0
                        || List.of(operations).contains(line.get("op").asText()))
                .toList();
        List<JsonNode> moves = lines.stream()
                .filter(line -> !line.get("op").asText().equals("route"))
                .toList();
        return new Timing(sum(lines, "median_us"), sum(moves, "floor_us"), (long) sum(moves, "floor_bytes"), (long)
                sum(moves, "link_bytes"));
    }

    /** Any other number in the line of one operation. */
    double field(String command, String operation, String name) {
        return done.computeIfAbsent(command, this::run).stream()
                .filter(line -> line.get("op").asText().equals(operation))
                .mapToDouble(line -> line.get(name).asDouble())
                .sum();
    }

    List<String> lines() {
        return done.values().stream()
                .flatMap(List::stream)
                .map(JsonNode::toString)
                .toList();
    }

    private static double sum(List<JsonNode> lines, String field) {
        return lines.stream().mapToDouble(line -> line.get(field).asDouble()).sum();
    }

    private List<JsonNode> run(String command) {
        List<String> words = new ArrayList<>(List.of(command.split(" ")));
        BaseCommand program = words.remove(0).equals("ep_bench") ? new EpBench() : new ReshardBench();
        words.add("--json");
        if (validate) {
            words.add("--validate");
        }
        StringWriter out = new StringWriter();
        StringWriter err = new StringWriter();
        if (Commands.run(program, new PrintWriter(out), new PrintWriter(err), words.toArray(String[]::new)) != 0) {
            throw new ShuntException(command + " failed: " + err.toString().strip());
        }
        List<JsonNode> lines = new ArrayList<>();
        for (String line : out.toString().lines().toList()) {
            try {
                lines.add(((ObjectNode) JSON.readTree(line)).put("command", command));
            } catch (JsonProcessingException e) {
                throw new UncheckedIOException(e);
            }
        }
        return lines;
    }
}
