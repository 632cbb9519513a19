"""A trainer's FSDP2 weights go to a copy of the model that each rank serves whole. Run it with `torchrun`."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import shunt

dist.init_process_group("gloo")
if torch.cuda.is_available():
    torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())
communicator = shunt.Communicator()

trained, served = (nn.Linear(64, 50, device=communicator.device) for _ in range(2))
fully_shard(trained, mesh=init_device_mesh(communicator.device.type, (communicator.size,)))
served.bfloat16()

resharder = shunt.Resharder(communicator)
plan = resharder.plan(source=trained.state_dict(), target=served.state_dict())
for step in range(3):
    nn.init.constant_(trained.weight, step)  # a training step would go here
    plan.run()
    assert (served.weight == step).all()

resharder.check_errors()
print(f"rank {communicator.rank} served 3 versions of the trainer's weights")
dist.destroy_process_group()
