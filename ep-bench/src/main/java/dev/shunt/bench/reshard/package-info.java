/** Times reshard and quantization, and reports on plans. */
package dev.shunt.bench.reshard;
