/** Chooses what a kernel is compiled for, its grid, and the path of its rows. */
package dev.shunt.ep.kernels.internal.launch;
