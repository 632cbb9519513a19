"""Mixture-of-Experts dispatch and combine, quantization and reshard, on torch tensors. See docs/python.md."""

from shunt._communicator import Communicator
from shunt._formats import Quantized, Recipe
from shunt._group import EpGroup
from shunt._handle import Counters, EpHandle, Received
from shunt._jvm import ShuntError
from shunt._quantize import dequantize, quantize
from shunt._rebalancer import Rebalancer
from shunt._reshard import Resharder, ReshardPlan

__all__ = [
    "Communicator",
    "Counters",
    "EpGroup",
    "EpHandle",
    "Quantized",
    "Rebalancer",
    "Received",
    "Recipe",
    "ReshardPlan",
    "Resharder",
    "ShuntError",
    "dequantize",
    "quantize",
]
