package dev.shunt.bench.targets;

import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.SortedMap;
import java.util.StringJoiner;
import java.util.TreeMap;

/** Draws time against tokens, on logarithmic axes, as SVG. */
final class Chart {
    private static final int LEFT = 60;
    private static final int RIGHT = 620;
    private static final int TOP = 50;
    private static final int BOTTOM = 340;
    private static final int MOST_TOKENS = 8192;
    private static final int MOST_MICROS = 1000;

    private final StringBuilder svg = new StringBuilder();
    private int entries;

    private Chart() {}

    /** One rank's dispatch and combine together, with routing. */
    static String of(Runs runs, String card) {
        Chart chart = new Chart();
        chart.add("<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 640 390'"
                + " font-family='sans-serif' font-size='12'>");
        chart.add("<rect width='640' height='390' fill='white'/>");
        chart.text(
                LEFT,
                25,
                "start",
                "Dispatch + combine in µs, one rank, H 7168, top-8; " + card.replaceAll("[^\\w -]", ""));
        chart.axes();
        SortedMap<Integer, Double> floor = new TreeMap<>();
        chart.curve("low latency", "#0072b2", timesOf(runs, DecodeGoals.ONE, List.of(1, 8, 32, 128, 256), floor));
        chart.curve(
                "high throughput",
                "#d55e00",
                timesOf(runs, Goals.HIGH_THROUGHPUT, List.of(128, 512, 1024, 4096, MOST_TOKENS), floor));
        chart.curve("floor: two plain copies", "#777777", floor);
        chart.add("</svg>");
        return chart.svg.toString();
    }

    private static SortedMap<Integer, Double> timesOf(
            Runs runs, String command, List<Integer> sizes, Map<Integer, Double> floor) {
        SortedMap<Integer, Double> times = new TreeMap<>();
        for (int tokens : sizes) {
            Runs.Timing timing = runs.of(command + " -t " + tokens);
            times.put(tokens, timing.micros());
            floor.putIfAbsent(tokens, timing.floorMicros());
        }
        return times;
    }

    private void axes() {
        for (int micros = 1; micros <= MOST_MICROS; micros *= 10) {
            add("<path d='M%d %.0fH%d' stroke='#dddddd'/>", LEFT, yOf(micros), RIGHT);
            text(LEFT - 8, yOf(micros) + 4, "end", "" + micros);
        }
        for (int tokens = 2; tokens <= MOST_TOKENS; tokens *= 4) {
            add("<path d='M%.0f %dV%d' stroke='#dddddd'/>", xOf(tokens), TOP, BOTTOM);
            text(xOf(tokens), BOTTOM + 18, "middle", "" + tokens);
        }
        text((LEFT + RIGHT) / 2.0, BOTTOM + 38, "middle", "tokens");
    }

    private void curve(String name, String colour, SortedMap<Integer, Double> times) {
        StringJoiner points = new StringJoiner(" ");
        times.forEach((tokens, micros) -> {
            points.add(String.format(Locale.ROOT, "%.1f,%.1f", xOf(tokens), yOf(micros)));
            add("<circle cx='%.1f' cy='%.1f' r='3' fill='%s'/>", xOf(tokens), yOf(micros), colour);
        });
        add("<polyline points='%s' fill='none' stroke='%s' stroke-width='2'/>", points, colour);
        int y = TOP + 20 + 18 * entries++;
        add("<path d='M%d %dh20' stroke='%s' stroke-width='2'/>", LEFT + 15, y - 4, colour);
        text(LEFT + 42, y, "start", name);
    }

    private static double xOf(int tokens) {
        return LEFT + (RIGHT - LEFT) * Math.log(tokens) / Math.log(MOST_TOKENS);
    }

    private static double yOf(double micros) {
        return BOTTOM - (BOTTOM - TOP) * Math.log(micros) / Math.log(MOST_MICROS);
    }

    private void text(double x, double y, String anchor, String words) {
        add("<text x='%.0f' y='%.0f' text-anchor='%s'>%s</text>", x, y, anchor, words);
    }

    @SuppressWarnings("AnnotateFormatMethod") // that annotation is not on the class path
    private void add(String format, Object... values) {
        svg.append(String.format(Locale.ROOT, format, values)).append('\n');
    }
}
