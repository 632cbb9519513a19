package dev.shunt.test;

import static org.assertj.core.api.Assertions.assertThat;

import com.tngtech.archunit.core.domain.JavaClass;
import com.tngtech.archunit.core.importer.ClassFileImporter;
import com.tngtech.archunit.core.importer.ImportOption;
import java.io.IOException;
import java.lang.reflect.Constructor;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.SortedSet;
import java.util.TreeSet;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** The build has the public API that {@code config/public-api.txt} lists. {@code -Dshunt.updateApi} adds to that. */
class PublicApiTest {
    private static final Path LISTING = Path.of("../config/public-api.txt");
    private static final Pattern PACKAGES =
            Pattern.compile("dev\\.shunt\\.(device|quant|comm|ep|ep\\.config|ep\\.balance|reshard|io)");
    static final List<Class<?>> TYPES = new ClassFileImporter()
            .withImportOption(ImportOption.Predefined.DO_NOT_INCLUDE_TESTS).importPackages("dev.shunt").stream()
                    .filter(type -> PACKAGES.matcher(type.getPackageName()).matches())
                    .<Class<?>>map(JavaClass::reflect)
                    .filter(PublicApiTest::isVisible)
                    .toList();
    private static final SortedSet<String> BUILT =
            TYPES.stream().flatMap(PublicApiTest::linesOf).collect(Collectors.toCollection(TreeSet::new));

    @Test
    void nothingIsMissingOrUnlisted() throws IOException {
        assertThat(Files.readAllLines(LISTING))
                .filteredOn(line -> !BUILT.contains(line))
                .as("what programs may use, and the build lacks")
                .isEmpty();
        if (Boolean.getBoolean("shunt.updateApi")) {
            Files.write(LISTING, BUILT);
        }
        assertThat(Files.readAllLines(LISTING))
                .as("the listing; see -Dshunt.updateApi")
                .containsAll(BUILT);
    }

    @Test
    void noSignatureNamesAnInternalType() {
        assertThat(BUILT).noneMatch(line -> line.contains(".internal."));
    }

    private static boolean isVisible(Class<?> type) {
        return type == null || (Modifier.isPublic(type.getModifiers()) && isVisible(type.getEnclosingClass()));
    }

    private static Stream<String> linesOf(Class<?> type) {
        Stream<String> parents = Stream.concat(Stream.ofNullable(type.getSuperclass()), Stream.of(type.getInterfaces()))
                .filter(parent -> parent != Object.class)
                .map(parent -> "is " + parent.getName());
        return Stream.of(
                        Stream.of(type.isInterface() ? "interface" : "class"),
                        parents,
                        Stream.of(type.getConstructors()).map(Constructor::toGenericString),
                        Stream.of(type.getFields()).map(Field::toGenericString),
                        Stream.of(type.getDeclaredMethods())
                                .filter(method -> Modifier.isPublic(method.getModifiers()) && !method.isSynthetic())
                                .map(Method::toGenericString))
                .flatMap(lines -> lines)
                .map(line -> type.getName() + ": "
                        + line.replace(type.getName() + ".", "")
                                .replaceAll("\\b(public|abstract|default|final) |\\bjava\\.[a-z.]+", ""));
    }
}
