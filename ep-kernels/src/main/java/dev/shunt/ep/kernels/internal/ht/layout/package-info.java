/** Where high throughput's tables, plan and staging lie, for both backends. */
package dev.shunt.ep.kernels.internal.ht.layout;
