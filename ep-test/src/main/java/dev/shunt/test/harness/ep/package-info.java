/** Runs steps of dispatch and combine, and compares every byte with the reference. */
package dev.shunt.test.harness.ep;
