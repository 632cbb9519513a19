/** Runs programs, on a GPU or the host. */
package dev.shunt.reshard.internal.run;
