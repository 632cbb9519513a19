/** Sizes, times and reports dispatch and combine. */
package dev.shunt.bench.ep;
