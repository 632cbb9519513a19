/** The {@code ep_bench} and {@code reshard_bench} commands. */
package dev.shunt.bench;
