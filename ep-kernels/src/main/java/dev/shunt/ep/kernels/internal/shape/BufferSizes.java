package dev.shunt.ep.kernels.internal.shape;

/**
 * The bytes that a handle needs on each rank.
 *
 * @param segment of its lane's staging
 * @param region of the lane's memory that the network can reach
 * @param kept of its own
 */
public record BufferSizes(long segment, long region, long kept) {}
