"""One dispatch and combine. Run it with `torchrun --nproc-per-node 2`."""

import torch
import torch.distributed as dist

import shunt

dist.init_process_group("gloo")
if torch.cuda.is_available():
    torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())

communicator = shunt.Communicator()  # of any process group
group = shunt.EpGroup(communicator, "low_latency", experts=64, top_k=8, hidden=2048, max_tokens=32)
handle = group.new_handle("expert_major")

tokens = torch.randn(32, 2048, dtype=torch.bfloat16, device=communicator.device)
scores, ids = torch.randn(32, 64, device=communicator.device).topk(8)
weights = scores.softmax(-1)


def run_experts(rows: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
    return 2 * rows


received = handle.dispatch(tokens, ids, weights)
results = run_experts(received.tokens, received.counts)
output = handle.combine(results, received)

torch.testing.assert_close(output, 2 * tokens)
group.check_errors()
print(f"rank {communicator.rank} received {int(received.counts.sum())} rows on {communicator.device}")
dist.destroy_process_group()
