/** The signals and epochs by which the ranks order their operations on a lane. */
package dev.shunt.comm.internal.signal;
