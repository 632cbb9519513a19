/** Handles: checking each call of a step, and what the host knows of the calls before it. */
package dev.shunt.ep.internal.handle;
