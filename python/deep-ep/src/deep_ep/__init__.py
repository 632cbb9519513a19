"""DeepEP's interface, on Shunt. See docs/deep-ep.md for what differs."""

import torch

from deep_ep._buffer import Buffer, Config
from deep_ep._elastic import ElasticBuffer, EPHandle
from deep_ep.utils import EventHandle, EventOverlap

__all__ = ["Buffer", "Config", "EPHandle", "ElasticBuffer", "EventHandle", "EventOverlap", "topk_idx_t"]
__version__ = "2.1.0+shunt"

topk_idx_t = torch.int64
