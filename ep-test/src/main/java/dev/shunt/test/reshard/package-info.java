/** Runs reshards, and compares every byte with the reference. */
package dev.shunt.test.reshard;
