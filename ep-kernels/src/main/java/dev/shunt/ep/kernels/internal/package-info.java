/** Lists a handle's kernels. The packages below launch them, and hold their host versions. */
package dev.shunt.ep.kernels.internal;
