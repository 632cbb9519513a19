/** A small server whose every result is checked, while its experts move and its ranks come and go. */
package dev.shunt.test.serve;
