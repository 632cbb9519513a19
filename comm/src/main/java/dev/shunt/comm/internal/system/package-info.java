/** What the operating system provides: waiting, limits and network interfaces. */
package dev.shunt.comm.internal.system;
