/** The host backend, and access to native memory by address. */
package dev.shunt.device.internal.host;
