/** Folders of rank files, and their record of how each tensor was split. */
package dev.shunt.checkpoint.internal.rank;
