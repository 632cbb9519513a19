/** The {@code ep_test} command. */
package dev.shunt.test;
