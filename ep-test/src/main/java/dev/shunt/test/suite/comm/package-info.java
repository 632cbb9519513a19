/** Cases for communicators and the network. */
package dev.shunt.test.suite.comm;
