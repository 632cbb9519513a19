/** Groups: agreeing on settings, sizing staging, masking, and making handles. */
package dev.shunt.ep.internal;
