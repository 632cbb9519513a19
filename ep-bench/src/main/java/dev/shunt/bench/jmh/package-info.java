/** JMH benchmarks of the host's part of a step. */
package dev.shunt.bench.jmh;
