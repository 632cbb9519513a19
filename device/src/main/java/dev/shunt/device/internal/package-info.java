/** What both backends implement, and what modules build on: kernels, allocations, lifetimes and struct layouts. */
package dev.shunt.device.internal;
