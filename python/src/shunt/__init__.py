"""Mixture-of-Experts dispatch and combine, quantization and reshard, on torch tensors. See docs/python.md."""

from shunt._communicator import Communicator
from shunt._engine_state import engine_state
from shunt._formats import Quantized, Recipe
from shunt._group import EpGroup
from shunt._handle import Counters, EpHandle, Received
from shunt._jvm import ShuntError
from shunt._quantize import dequantize, quantize
from shunt._rebalancer import Rebalancer
from shunt._refitter import RefitResult, Refitter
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
    "RefitResult",
    "Refitter",
    "ReshardPlan",
    "Resharder",
    "ShuntError",
    "dequantize",
    "engine_state",
    "quantize",
]
