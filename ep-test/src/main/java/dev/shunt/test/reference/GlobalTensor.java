package dev.shunt.test.reference;

import java.util.Optional;

/**
 * A tensor whose elements follow from its name, a seed and their indices, and are never stored.
 *
 * @param element if it is to be rounded or quantized, and so must have ordinary values; otherwise any bits will do
 * @param nanIndex of the one element that is NaN; negative for none
 */
@SuppressWarnings("ArrayRecordComponent") // never compared or changed
public record GlobalTensor(String name, long[] shape, int elementBytes, Optional<Element> element, long nanIndex) {
    public static GlobalTensor ofBits(String name, int elementBytes, long... shape) {
        return new GlobalTensor(name, shape, elementBytes, Optional.empty(), -1);
    }

    public static GlobalTensor ofValues(String name, Element element, long... shape) {
        return new GlobalTensor(name, shape, element.bytes(), Optional.of(element), -1);
    }

    public GlobalTensor withNanAt(long index) {
        return new GlobalTensor(name, shape, elementBytes, element, index);
    }

    long keyFor(long seed) {
        return (seed * 31 + name.hashCode()) * 0x9e3779b97f4a7c15L;
    }

    /** Of the element at a row-major index. */
    long bitsAt(long key, long index) {
        long random = mix(index + key);
        if (element.isEmpty()) {
            return random;
        }
        return index == nanIndex
                ? element.get().encode(Float.NaN)
                : element.get().ordinaryValue(random);
    }

    private static long mix(long value) {
        long mixed = (value ^ (value >>> 30)) * 0xbf58476d1ce4e5b9L;
        mixed = (mixed ^ (mixed >>> 27)) * 0x94d049bb133111ebL;
        return mixed ^ (mixed >>> 31);
    }
}
