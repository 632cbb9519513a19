/** What a case is, and what many share. */
package dev.shunt.test.suite.common;
