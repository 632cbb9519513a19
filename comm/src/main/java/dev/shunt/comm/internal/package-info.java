/** The communicator, the ways to make one, and the choice of its transport. */
package dev.shunt.comm.internal;
