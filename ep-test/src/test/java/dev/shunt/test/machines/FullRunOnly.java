package dev.shunt.test.machines;

import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import org.junit.jupiter.api.condition.EnabledIfSystemProperty;

/** A test that is left to {@code ci/full}, for its time. */
@Retention(RetentionPolicy.RUNTIME)
@EnabledIfSystemProperty(named = "shunt.full", matches = "true", disabledReason = "it needs -Dshunt.full")
public @interface FullRunOnly {}
