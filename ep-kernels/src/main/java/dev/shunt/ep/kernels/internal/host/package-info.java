/** What the host kernels of both algorithms share: routing, copying and summing rows. */
package dev.shunt.ep.kernels.internal.host;
