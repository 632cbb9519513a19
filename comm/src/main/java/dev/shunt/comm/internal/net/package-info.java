/** What every transport offers for internode peers, and the ring and proxy thread that drive the one-sided ones. */
package dev.shunt.comm.internal.net;
