"""A layer whose tokens all want the first experts, before and after those are copied. Run it with `torchrun`."""

import torch
import torch.distributed as dist

import shunt

dist.init_process_group("gloo")
if torch.cuda.is_available():
    torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())
communicator = shunt.Communicator()
device = communicator.device

group = shunt.EpGroup(
    communicator, "low_latency", experts=12, top_k=2, hidden=256, max_tokens=48, spare_slots=6, counters=True
)
handle = group.new_handle()
rebalancer = shunt.Rebalancer(communicator)
factors = torch.tensor(group.local_experts, dtype=torch.bfloat16, device=device)  # each expert multiplies by its id

tokens = torch.ones(48, 256, dtype=torch.bfloat16, device=device)
ids = torch.tensor([1, 2], device=device).repeat(48, 1)
for _ in range(2):
    received = handle.dispatch(tokens, ids)
    output = handle.combine(received.tokens * factors[:, None, None], received, torch.ones_like(ids))
    assert (output == 1 + 2).all()

    loads = rebalancer.loads(handle)
    print(f"rank {communicator.rank} sees an imbalance of {rebalancer.imbalance(handle.placement(), loads):.2f}")
    rebalancer.move([handle], rebalancer.balance(handle.placement(), loads), [factors])
    handle.reset_counters()

dist.destroy_process_group()
