/** Cases for reshard. */
package dev.shunt.test.suite.reshard;
