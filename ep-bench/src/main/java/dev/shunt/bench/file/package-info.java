/** Reads recorded routing, and writes samples as Arrow. */
package dev.shunt.bench.file;
