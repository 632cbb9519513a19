/** Cases in which experts have replicas and move, and ranks come and go. */
package dev.shunt.test.suite.elastic;
