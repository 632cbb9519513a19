/** Tensors in other libraries' containers. */
package dev.shunt.io;
