/** What each tensor of a model is for, by rules that its type selects. */
package dev.shunt.checkpoint.internal.role;
