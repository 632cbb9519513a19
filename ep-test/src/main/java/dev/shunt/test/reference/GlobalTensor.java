package dev.shunt.test.reference;

import java.util.Optional;

/**
 * A tensor whose elements follow from its name, a seed and their indices, and are never stored.
 *
 * @param element if it is to be rounded or quantized, and so must have ordinary values; otherwise any bits will do
 * @param nanIndex of the one element that is NaN; negative for none
 * @param changing the share of the elements that differ from one seed to the next, counted from 0
 */
@SuppressWarnings("ArrayRecordComponent") // never compared or changed
public record GlobalTensor(
        String name, long[] shape, int elementBytes, Optional<Element> element, long nanIndex, double changing) {
    public static GlobalTensor ofBits(String name, int elementBytes, long... shape) {
        return new GlobalTensor(name, shape, elementBytes, Optional.empty(), -1, 1);
    }

    public static GlobalTensor ofValues(String name, Element element, long... shape) {
        return new GlobalTensor(name, shape, element.bytes(), Optional.of(element), -1, 1);
    }

    public GlobalTensor withNanAt(long index) {
        return new GlobalTensor(name, shape, elementBytes, element, index, changing);
    }

    public GlobalTensor changingBy(double share) {
        return new GlobalTensor(name, shape, elementBytes, element, nanIndex, share);
    }

    private long keyFor(long seed) {
        return (seed * 31 + name.hashCode()) * 0x9e3779b97f4a7c15L;
    }

    /** Of the element at a row-major index. */
    long bitsAt(long seed, long index) {
        long lastChange = seed;
        while (changing < 1 && lastChange > 0 && (mix(~index + keyFor(lastChange)) >>> 11) * 0x1p-53 >= changing) {
            lastChange--;
        }
        long random = mix(index + keyFor(lastChange));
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
