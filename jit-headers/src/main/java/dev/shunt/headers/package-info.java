/** Reads the CUDA C++ sources that are bundled in this jar. */
package dev.shunt.headers;
