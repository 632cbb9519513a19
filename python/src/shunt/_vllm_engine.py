"""The worker's half of a refit in vLLM."""

from dataclasses import dataclass
from typing import Any

from vllm.distributed import get_tensor_model_parallel_rank, get_tensor_model_parallel_world_size
from vllm.distributed.weight_transfer.base import WeightTransferEngine

from shunt._receiver import Fleet, Receiver


@dataclass
class Update:
    catch_up: dict[str, Any] | None = None
    invalidate: bool = False


class Engine(WeightTransferEngine):  # type: ignore[misc]
    """It writes the parameters in place, so an update needs neither a start nor a finish."""

    init_info_cls = Fleet
    update_info_cls = Update
    supports_draft_weight_update = False
    _receiver: Receiver | None = None

    def init_transfer_engine(self, init_info: Fleet) -> None:
        self.shutdown()
        parallel = self.parallel_config
        worker = parallel.data_parallel_index * parallel.world_size + parallel.rank
        tensor_parallel = get_tensor_model_parallel_rank(), get_tensor_model_parallel_world_size()
        self._receiver = Receiver(init_info, self.model, self.model_config.hf_config, worker, *tensor_parallel)

    def start_weight_update(self) -> None:
        pass

    def update_weights(self, update_info: dict[str, Any]) -> None:
        self.receive_weights(self.parse_update_info(update_info))  # which has waited for the device

    def receive_weights(self, update_info: Update) -> None:
        if self._receiver is None:
            raise RuntimeError("an update needs the job's settings; call init_weight_transfer_engine first")
        self._receiver.update(update_info.catch_up, update_info.invalidate)

    def finish_weight_update(self) -> None:
        pass

    def shutdown(self) -> None:
        if self._receiver is not None:
            self._receiver.close()
            self._receiver = None
