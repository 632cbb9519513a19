/** The bootstrap between processes: authenticated sockets from every rank to rank 0. */
package dev.shunt.comm.internal.rendezvous;
