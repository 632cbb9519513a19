/** Counts the bytes that a step puts on each link. */
package dev.shunt.test.traffic;
