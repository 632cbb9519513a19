/** The flags that several commands share. */
package dev.shunt.cli.option;
