/** Assertions, and tensors between guard bytes. */
package dev.shunt.test.harness.check;
