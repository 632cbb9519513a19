"""Makes Shunt one of vLLM's weight-transfer backends, under the name `shunt`. See docs/refit.md."""

from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory


def register() -> None:
    """vLLM calls it in each of its processes, as a plugin. The engine is imported only if it is chosen."""
    if "shunt" not in WeightTransferEngineFactory._registry:
        WeightTransferEngineFactory.register_engine("shunt", "shunt._vllm_engine", "Engine")
