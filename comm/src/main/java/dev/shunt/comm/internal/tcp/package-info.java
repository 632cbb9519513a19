/** The one-sided transport over TCP. */
package dev.shunt.comm.internal.tcp;
