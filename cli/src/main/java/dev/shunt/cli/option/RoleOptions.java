package dev.shunt.cli.option;

import dev.shunt.checkpoint.internal.role.UserRules;
import java.nio.file.Path;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** The flags of the commands that treat a checkpoint's tensors by their roles. */
public final class RoleOptions {
    @Option(
            names = "--rules",
            paramLabel = "FILE",
            description =
                    "Roles of tensors, which add to the built-in ones and override them. See docs/checkpoints.md.")
    private @Nullable Path rules;

    @Option(names = "--dry-run", description = "List what would happen to each tensor and why, and write nothing.")
    private boolean dryRun;

    public UserRules rules() {
        return rules == null ? UserRules.NONE : UserRules.read(rules);
    }

    public boolean isDryRun() {
        return dryRun;
    }

    public void checkNamed(Path input, Path output) {
        if (input.toString().isEmpty() || (output.toString().isEmpty() && !dryRun)) {
            throw new IllegalArgumentException(
                    "IN and OUT must both be given, and must not be empty; the working directory is .");
        }
    }
}
