from types import SimpleNamespace

import pytest
import torch

from reference import EXPERTS, HIDDEN, TOP_K, Batch, assert_same

pytest.importorskip("sglang")
from sglang.srt.layers.moe.token_dispatcher import deepep, deepep_v2  # noqa: E402
from sglang.srt.layers.moe.utils import DeepEPMode  # noqa: E402
