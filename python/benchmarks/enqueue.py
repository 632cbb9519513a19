"""How long Python takes to enqueue a decode step on a GPU: one rank, 8 tokens of H 7168, top-8 of 256 experts."""

import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

import deep_ep
import shunt

STEPS, SAMPLES = 100, 300  # few enough steps that the driver's queue never fills
TARGET_US = 25


def microseconds(step: Callable[[], object]) -> float:
    """The median of the later half of the samples, by when the JVM has compiled the calls."""
    samples = []
    for _ in range(SAMPLES):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(STEPS):
            step()
        samples.append((time.perf_counter() - start) / STEPS * 1e6)
    return statistics.median(samples[SAMPLES // 2 :])


@torch.inference_mode()
def main() -> None:
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
    tokens = torch.randn(8, 7168, dtype=torch.bfloat16, device="cuda")
    scores, ids = torch.randn(8, 256, device="cuda").topk(8)
    weights, output = scores.softmax(-1), torch.empty_like(tokens)
    group = shunt.EpGroup(shunt.Communicator(), "low_latency", experts=256, top_k=8, hidden=7168, max_tokens=8)
    handle = group.new_handle()
    buffers = handle.allocate_received()
    assert dist.group.WORLD is not None
    buffer = deep_ep.Buffer(dist.group.WORLD, low_latency_mode=True)

    def into_buffers() -> torch.Tensor:
        received = handle.dispatch(tokens, ids, weights, out=buffers)
        return handle.combine(received.tokens, received, out=output)

    def allocating() -> torch.Tensor:
        received = handle.dispatch(tokens, ids, weights)
        return handle.combine(received.tokens, received)

    def through_deep_ep() -> torch.Tensor:
        rows, _, routing, _, _ = buffer.low_latency_dispatch(tokens, ids, 8, 256, use_fp8=False)
        assert isinstance(rows, torch.Tensor)
        return buffer.low_latency_combine(rows, ids, weights, routing)[0]

    print(f"{torch.cuda.get_device_name()}; the target is {TARGET_US} us")
    print(f"two of PyTorch's own launches: {microseconds(lambda: output.neg_().neg_()):.1f} us")
    for step in (into_buffers, allocating, through_deep_ep):
        torch.testing.assert_close(step(), tokens)
        print(f"{step.__name__.replace('_', ' ')}: {microseconds(step):.1f} us")
    group.check_errors()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
