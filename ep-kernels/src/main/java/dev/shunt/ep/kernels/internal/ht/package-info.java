/** High throughput: its buffer layouts, launches and host kernels. */
package dev.shunt.ep.kernels.internal.ht;
