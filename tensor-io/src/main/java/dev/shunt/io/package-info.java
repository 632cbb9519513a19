/**
 * Tensors in other libraries' containers and files.
 *
 * <p>A member with no note on its effects is not collective, never waits for a device or a peer, allocates no device
 * memory and enqueues nothing, so it may be called during a capture.
 */
package dev.shunt.io;
