/** The list of conformance cases. */
package dev.shunt.test.suite;
