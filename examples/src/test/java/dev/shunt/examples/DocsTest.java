package dev.shunt.examples;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

class DocsTest {
    private static final Path ROOT = Path.of("..");

    private static final Pattern LINK = Pattern.compile("]\\((?!http)([^)#]*)(?:#([^)]*))?\\)");
    private static final Pattern HEADING = Pattern.compile("^#+ (.*)", Pattern.MULTILINE);

    static List<Path> pages() throws IOException {
        List<Path> pages = new ArrayList<>(List.of(ROOT.resolve("README.md"), ROOT.resolve("CONTRIBUTING.md")));
        pages.addAll(filesIn(ROOT.resolve("docs"), ".md"));
        return pages;
    }

    @ParameterizedTest
    @MethodSource("pages")
    void codeIsQuotedFromTheExamples(Path page) throws IOException {
        assertQuoted(page, "java", filesIn(Path.of("src/main/java"), ".java"));
        assertQuoted(page, "python", filesIn(ROOT.resolve("python/examples"), ".py"));
    }

    private static void assertQuoted(Path page, String language, List<Path> examples) throws IOException {
        Pattern blocks = Pattern.compile("```" + language + "\n(.*?)```", Pattern.DOTALL);
        StringBuilder sources = new StringBuilder();
        for (Path source : examples) {
            sources.append(unindented(Files.readString(source)));
        }
        assertThat(blocks.matcher(Files.readString(page)).results().map(block -> unindented(block.group(1))))
                .filteredOn(block -> sources.indexOf(block) < 0)
                .isEmpty();
    }

    @ParameterizedTest
    @MethodSource("pages")
    void linksLeadSomewhere(Path page) throws IOException {
        for (MatchResult link : LINK.matcher(Files.readString(page)).results().toList()) {
            Path target = link.group(1).isEmpty() ? page : page.resolveSibling(link.group(1));
            assertThat(target).exists();
            if (link.group(2) != null) {
                assertThat(HEADING.matcher(Files.readString(target)).results().map(heading -> heading.group(1)
                                .toLowerCase(Locale.ROOT)
                                .replaceAll("[^\\w -]", "")
                                .replace(' ', '-')))
                        .contains(link.group(2));
            }
        }
    }

    private static String unindented(String code) {
        return code.replaceAll("(?m)^ +", "");
    }

    private static List<Path> filesIn(Path folder, String suffix) throws IOException {
        try (Stream<Path> files = Files.walk(folder)) {
            return files.filter(file -> file.toString().endsWith(suffix)).toList();
        }
    }
}
