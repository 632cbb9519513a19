/** Random sequences of public calls, checked against a model of the API. */
package dev.shunt.test.sequence;
