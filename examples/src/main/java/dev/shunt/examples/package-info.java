/** Short programs, which the manual quotes. */
package dev.shunt.examples;
