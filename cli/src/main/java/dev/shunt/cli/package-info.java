/** The entry point of the {@code shunt} command. */
package dev.shunt.cli;
