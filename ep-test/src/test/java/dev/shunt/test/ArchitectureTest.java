package dev.shunt.test;

import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.classes;
import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.noClasses;

import com.tngtech.archunit.core.domain.JavaClasses;
import com.tngtech.archunit.core.importer.ClassFileImporter;
import com.tngtech.archunit.core.importer.ImportOption;
import dev.shunt.device.Tensor;
import org.junit.jupiter.api.Test;

class ArchitectureTest {
    private static final JavaClasses SOURCE = new ClassFileImporter()
            .withImportOption(ImportOption.Predefined.DO_NOT_INCLUDE_TESTS)
            .importPackages("dev.shunt");

    @Test
    void referencesShareNoCodeWithTheLibrary() {
        classes()
                .that()
                .resideInAPackage("..test.reference")
                .should()
                .onlyDependOnClassesThat()
                .resideInAnyPackage("..test.reference", "java..")
                .check(SOURCE);
    }

    @Test
    void javaCppStaysInTheBackends() {
        noClasses()
                .that()
                .resideOutsideOfPackages(
                        "..device.internal.cuda", "..device.internal.host", "..comm.internal.nccl", "..comm.verbs..")
                .and()
                .doNotHaveFullyQualifiedName(Tensor.class.getName()) // it wraps a Pointer
                .should()
                .dependOnClassesThat()
                .resideInAPackage("org.bytedeco..")
                .check(SOURCE);
    }

    @Test
    void configurationIsPure() {
        noClasses()
                .that()
                .resideInAPackage("..ep.config")
                .should()
                .dependOnClassesThat()
                .resideInAnyPackage("..device.internal..", "java.io..", "java.nio..")
                .check(SOURCE);
    }

    @Test
    void plannerIsPure() {
        noClasses()
                .that()
                .resideInAPackage("..reshard.internal.plan")
                .should()
                .dependOnClassesThat()
                .resideInAnyPackage(
                        "..comm..", "..device.internal.host", "..device.internal.cuda", "java.nio.file..", "java.net..")
                .check(SOURCE);
    }
}
