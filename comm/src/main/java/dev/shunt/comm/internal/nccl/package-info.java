/** The two-sided transport over NCCL, and set-up through a NCCL communicator. */
package dev.shunt.comm.internal.nccl;
