package dev.shunt.test.layer;

/** What an expert computes. */
@FunctionalInterface
public interface FeedForward {
    /** Adds {@code weight} times this expert's output for {@code token} to {@code sum}. */
    void addTo(float[] sum, float weight, float[] token);
}
