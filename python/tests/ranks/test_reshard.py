import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import shunt
from reference import assert_same


@pytest.fixture(scope="module")
def resharder(communicator):
    with shunt.Resharder(communicator) as opened:
        yield opened


def values(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def spread(tensor, mesh, *placements):
    return distribute_tensor(tensor, mesh, placements, src_data_rank=None)


def test_state_dict_between_meshes_and_again(resharder, device):
    everyone, pair = DeviceMesh(device.type, range(dist.get_world_size())), DeviceMesh(device.type, [1, 0])
    wholes = {"uneven": values(7, 5), "short": values(2, 3).bfloat16(), "block": {"bias": values(4)}}
    source = {
        "uneven": spread(wholes["uneven"], everyone, Shard(0)),
        "short": spread(wholes["short"], everyone, Shard(0)),
        "block": {"bias": spread(wholes["block"]["bias"], pair, Replicate()), "_extra_state": None},
        "steps": torch.tensor(3, device=device),
    }
    target = {
        "uneven": spread(torch.zeros(7, 5, dtype=torch.bfloat16), pair, Shard(1)),
        "short": torch.zeros(3, 2, dtype=torch.bfloat16, device=device).T,
        "block.bias": spread(torch.zeros(4), everyone, Shard(0)),
        "steps": torch.tensor(0, device=device),
    }
    with resharder.plan(source, target) as plan:
        for factor in (1, 2):
            plan.run()
            expected = spread((factor * wholes["uneven"]).bfloat16(), pair, Shard(1))
            assert_same(target["uneven"].to_local(), expected.to_local())
            source["uneven"].to_local().mul_(2)
            resharder.sleep()
            resharder.wake()
    assert_same(target["short"], wholes["short"])
    assert_same(target["block.bias"].to_local(), spread(wholes["block"]["bias"], everyone, Shard(0)).to_local())
    assert target["steps"].item() == 3


def test_rank_outside_the_mesh_may_have_its_empty_part_anywhere(resharder, device, monkeypatch):
    whole = values(4, 3)
    source = spread(whole, DeviceMesh(device.type, [0, 1]), Replicate())
    target = torch.zeros_like(whole, device=device)
    if dist.get_rank() > 1:  # torch makes that part on the CPU, which is another device only in a job on GPUs
        monkeypatch.setattr(DTensor, "to_local", lambda _: torch.empty(0, device="meta"))
    resharder.reshard(source, target)
    assert_same(target, whole)


def tied_model(seed, device):
    torch.manual_seed(seed)
    model = nn.ModuleDict(
        {"up": nn.Linear(6, 22), "down": nn.Linear(22, 6), "in": nn.Linear(7, 5), "out": nn.Linear(7, 5)}
    )
    model["out"].weight = model["in"].weight
    return model.to(device)


def test_fsdp2_over_tensor_parallelism(resharder, device):
    size = dist.get_world_size()
    if size % 2 != 0 or size < 4 or device.type != "cpu":
        pytest.skip("it needs four ranks, and a backend that scatters on their device")
    mesh = init_device_mesh(device.type, (size // 2, 2), mesh_dim_names=("dp", "tp"))
    trained = parallelize_module(
        tied_model(0, device), mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()}
    )
    for part in ("up", "down"):
        fully_shard(trained[part], mesh=mesh["dp"])
    assert "Strided" in repr(trained["up"].weight.placements)
    served, back = tied_model(1, device), trained.state_dict()

    resharder.reshard(trained.state_dict(), served.state_dict())
    for name, expected in tied_model(0, device).state_dict().items():
        assert_same(served.state_dict()[name], expected)
    resharder.reshard(tied_model(2, device).state_dict(), back)
    assert_same(back["up.weight"].full_tensor(), tied_model(2, device)["up"].weight)


def test_quantized_on_the_way(resharder, device):
    whole, recipe = values(40, 256).bfloat16(), shunt.Recipe.fp8(16, 128)
    source = spread(whole, DeviceMesh(device.type, range(dist.get_world_size())), Shard(0))
    target = shunt.quantize(torch.zeros_like(whole, device=device), recipe, "column_major")
    resharder.reshard(source, target, recipe)
    for actual, expected in zip(target[:2], shunt.quantize(whole, recipe)[:2], strict=True):
        assert_same(actual, expected)


def test_mistakes_are_named(resharder, device):
    tensor = values(4, 4).to(device)
    with pytest.raises(ValueError, match="misspelt"):
        resharder.reshard({"weight": tensor}, {"misspelt": torch.zeros_like(tensor)})
    mesh = DeviceMesh(device.type, range(dist.get_world_size()))
    with pytest.raises(ValueError, match="'weight' is placed as .*redistribute"):
        resharder.reshard({"weight": DTensor.from_local(tensor, mesh, [Partial()])})
    with pytest.raises(ValueError, match="takes a state dict or a tensor, but got a Linear"):
        resharder.reshard(nn.Linear(1, 1))
