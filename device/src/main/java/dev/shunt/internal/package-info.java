/** Checks of arguments that every module shares. */
package dev.shunt.internal;
