/** Cases for dispatch and combine. */
package dev.shunt.test.suite.ep;
