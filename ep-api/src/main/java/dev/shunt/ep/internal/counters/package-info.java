/** What groups and handles have counted, as callers see it. */
package dev.shunt.ep.internal.counters;
