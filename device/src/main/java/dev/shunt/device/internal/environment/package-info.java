/** What a process is given from outside: variables, NCCL's files of settings, and native libraries. */
package dev.shunt.device.internal.environment;
