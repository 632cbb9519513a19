/** Runs a command's ranks, as threads or as the processes of a job. */
package dev.shunt.cli.launch;
