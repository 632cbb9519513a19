/** The one-sided transport over libibverbs. */
package dev.shunt.comm.verbs;
