/** The parts of kernels' argument structs that both algorithms share. */
package dev.shunt.ep.kernels.internal.args;
