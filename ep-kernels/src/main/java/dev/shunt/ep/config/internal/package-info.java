/** The limits on sizes. */
package dev.shunt.ep.config.internal;
