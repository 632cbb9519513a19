/** Long and hostile runs: the soak, a full ring, masking, and the search for leaks. */
package dev.shunt.test.harness.stress;
