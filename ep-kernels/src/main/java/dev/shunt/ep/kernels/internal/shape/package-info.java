/** The sizes and row formats that follow from a handle's configuration. */
package dev.shunt.ep.kernels.internal.shape;
