package dev.shunt.device.internal;

import dev.shunt.device.internal.KernelSource.Fact;
import java.util.ArrayList;
import java.util.List;

/**
 * Lays out a C++ struct, field by field, as the compiler will. Java writes at the offsets that it returns, and each
 * kernel that is compiled checks them.
 */
public final class StructLayout {
    private final String type;
    private final List<Fact> facts = new ArrayList<>();
    private int end;
    private int alignment;

    public StructLayout(String type) {
        this(type, 1);
    }

    /** For a struct declared {@code alignas(alignment)}. */
    public StructLayout(String type, int alignment) {
        this.type = type;
        this.alignment = alignment;
    }

    /** Adds a pointer or a 64-bit integer, and returns its offset. */
    public int int64(String field) {
        return add(field, Long.BYTES, Long.BYTES);
    }

    public int int32(String field) {
        return add(field, Integer.BYTES, Integer.BYTES);
    }

    public int int16(String field) {
        return add(field, Short.BYTES, Short.BYTES);
    }

    /** Has the layout of a struct that this one points to checked as well. Describe that one first. */
    public StructLayout pointsTo(StructLayout target) {
        facts.addAll(target.facts());
        return this;
    }

    public int struct(String field, StructLayout nested) {
        return array(field, nested, 1);
    }

    public int array(String field, StructLayout element, int length) {
        facts.addAll(element.facts());
        return add(field, element.bytes() * length, element.alignment);
    }

    public int bytes() {
        return (int) Sizes.roundUp(end, alignment);
    }

    public List<Fact> facts() {
        List<Fact> all = new ArrayList<>(facts);
        all.add(new Fact("sizeof(" + type + ")", bytes()));
        return all;
    }

    private int add(String field, int bytes, int fieldAlignment) {
        int offset = (int) Sizes.roundUp(end, fieldAlignment);
        end = offset + bytes;
        alignment = Math.max(alignment, fieldAlignment);
        facts.add(new Fact("SHUNT_OFFSET(" + type + ", " + field + ")", offset));
        facts.add(new Fact("SHUNT_FIELD_SIZE(" + type + ", " + field + ")", bytes));
        return offset;
    }
}
