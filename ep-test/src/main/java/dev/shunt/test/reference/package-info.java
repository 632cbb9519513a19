/** The contract, written as plainly as possible. It depends on the JDK alone. */
package dev.shunt.test.reference;
