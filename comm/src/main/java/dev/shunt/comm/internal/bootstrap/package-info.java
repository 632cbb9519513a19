/** How ranks talk during set-up: all-gathers that succeed or fail together, and the topology that they find. */
package dev.shunt.comm.internal.bootstrap;
