/** Lowers one rank's transfers to a program of steps that wait, move and signal. */
package dev.shunt.reshard.internal.program;
