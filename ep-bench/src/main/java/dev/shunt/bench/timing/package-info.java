/** Times work on all ranks, and the plain copy that is its floor. */
package dev.shunt.bench.timing;
