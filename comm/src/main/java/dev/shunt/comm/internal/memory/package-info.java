/** Windows: memory that the ranks of a node map from one another. */
package dev.shunt.comm.internal.memory;
