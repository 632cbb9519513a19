/** Hugging Face model folders, and what their tensors mean. */
package dev.shunt.checkpoint.internal.model;
