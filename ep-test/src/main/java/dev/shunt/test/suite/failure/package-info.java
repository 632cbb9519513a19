/** Cases for a caller's mistakes and for lost peers. */
package dev.shunt.test.suite.failure;
