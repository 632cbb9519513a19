"""Tests that use `world` run on every rank of a `torchrun` job, whose number of ranks must divide 12."""

import pytest
import torch
import torch.distributed as dist

import shunt


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(scope="session")
def device(request):
    if request.config.getoption("--device") == "cpu":
        return torch.device("cpu")
    assert torch.cuda.is_available(), "a GPU was asked for"
    return torch.device("cuda", torch.cuda.current_device())


@pytest.fixture
def gpu(device):
    if device.type != "cuda":
        pytest.skip("it needs a GPU")
    return device


@pytest.fixture(scope="session")
def world():
    dist.init_process_group("gloo")
    yield dist.group.WORLD
    dist.destroy_process_group()


@pytest.fixture(scope="session")
def communicator(world, device):
    with shunt.Communicator(device=device) as opened:
        yield opened
