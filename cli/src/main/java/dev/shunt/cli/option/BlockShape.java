package dev.shunt.cli.option;

import dev.shunt.quant.Recipe;
import java.math.BigInteger;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import picocli.CommandLine.ITypeConverter;
import picocli.CommandLine.TypeConversionException;

/** The value of {@code --block}. */
public record BlockShape(int rows, int columns) {
    public static final String DESCRIPTION =
            "Rows by columns of the last two dimensions; all is a whole one, as in 1xall.";

    private static final Pattern SYNTAX = Pattern.compile("(\\d+|all)\\s*[x×,*]\\s*(\\d+|all)");

    public static final class Parser implements ITypeConverter<BlockShape> {
        @Override
        public BlockShape convert(String text) {
            Matcher match = SYNTAX.matcher(text.strip().toLowerCase(Locale.ROOT));
            if (match.matches() && lengthOf(match.group(1)) > 0 && lengthOf(match.group(2)) > 0) {
                return new BlockShape(lengthOf(match.group(1)), lengthOf(match.group(2)));
            }
            throw new TypeConversionException(
                    "'" + text + "' is not a block; give rows by columns, each from 1 or all: 128x128, 1x128, 1xall");
        }

        private static int lengthOf(String text) {
            return text.equals("all")
                    ? Recipe.WHOLE
                    : new BigInteger(text).min(BigInteger.valueOf(Recipe.WHOLE)).intValue();
        }
    }
}
