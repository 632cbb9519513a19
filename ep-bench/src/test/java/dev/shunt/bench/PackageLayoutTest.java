package dev.shunt.bench;

import static com.tngtech.archunit.core.domain.JavaClass.Predicates.resideInAPackage;
import static com.tngtech.archunit.library.dependencies.SlicesRuleDefinition.slices;
import static org.assertj.core.api.Assertions.assertThat;

import com.tngtech.archunit.core.importer.ClassFileImporter;
import com.tngtech.archunit.core.importer.ImportOption;
import com.tngtech.archunit.library.dependencies.SliceRule;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** It is in this module because that sees all the others. */
class PackageLayoutTest {
    private static final int MOST_FILES = 20;

    // Their types are sealed over an implementation, or make one, and so must name the package that it is in.
    private static final List<String> FACADES = List.of("device", "quant", "comm", "ep");

    @Test
    void packagesFormNoCycle() {
        SliceRule rule = slices().matching("dev.shunt.(**)").should().beFreeOfCycles();
        for (String api : FACADES) {
            rule = rule.ignoreDependency(
                    resideInAPackage("dev.shunt." + api), resideInAPackage("dev.shunt." + api + ".internal.."));
        }
        rule.check(new ClassFileImporter()
                .withImportOption(ImportOption.Predefined.DO_NOT_INCLUDE_TESTS)
                .importPackages("dev.shunt"));
    }

    @Test
    void everyPackageIsSmallAndSaysItsJob() throws IOException {
        Map<Path, Long> filesByPackage;
        try (Stream<Path> files = Files.walk(Path.of(".."))) {
            filesByPackage = files.filter(file -> file.toString().matches("\\.\\./[^/]+/src/\\w+/java/dev/.*\\.java"))
                    .collect(Collectors.groupingBy(Path::getParent, Collectors.counting()));
        }

        assertThat(filesByPackage).hasSizeGreaterThan(50).allSatisfy((folder, files) -> {
            assertThat(files).as("the files of " + folder).isLessThanOrEqualTo(MOST_FILES);
            if (folder.getName(3).toString().equals("main")) {
                assertThat(folder.resolve("package-info.java")).exists();
            }
        });
    }
}
