package dev.shunt.test.sequence;

import dev.shunt.device.Tensor;
import dev.shunt.test.reference.Batch;

/** A batch, with its ids and weights on the device. Those of one {@code size} have as many tokens on each rank. */
record Routing(Batch batch, int size, Tensor ids, Tensor weights) {}
