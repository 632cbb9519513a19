/** The subcommands of {@code shunt}. */
package dev.shunt.cli.command;
