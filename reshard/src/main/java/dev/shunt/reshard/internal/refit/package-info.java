/** What a refit keeps between runs, and the pure rule by which its ranks agree on what to do next. */
package dev.shunt.reshard.internal.refit;
