/** What every command shares: exit statuses, logging, progress and output. */
package dev.shunt.cli.common;
