/** The planner, which turns every rank's declarations into transfers of boxes. It is pure. */
package dev.shunt.reshard.internal.plan;
