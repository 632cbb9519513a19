"""A small MoE model trains under FSDP2, and two tensor-parallel replicas are refitted after each step.

One replica is killed on the way, and a new one takes its place. Run it with `python`: it starts its own processes,
which compute on the CPU.
"""

import multiprocessing
import secrets
import socket
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch.distributed as dist
from served_moe import ServedMoe
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

import shunt

WIDTH = 2  # the ranks of the trainer, and of each replica
STEPS, KILLED_BEFORE, REPLACED_BEFORE = 8, 4, 6
SIZES = {"vocab_size": 1000, "hidden_size": 128, "moe_intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 32}
COUNTS = {"num_attention_heads": 4, "num_key_value_heads": 1, "num_experts": 8, "num_experts_per_tok": 2}
CONFIG = Qwen3MoeConfig.from_dict(SIZES | COUNTS)
PROMPT = torch.arange(0, 1000, 40)


class Trainer:
    def __init__(self, fleet: shunt.Communicator) -> None:
        torch.manual_seed(0)
        self.model = Qwen3MoeForCausalLM(CONFIG)
        self.rounded = Qwen3MoeForCausalLM(CONFIG)  # only to check the servers against
        self.rounded.load_state_dict({name: weight.bfloat16() for name, weight in self.model.state_dict().items()})
        fully_shard(self.model, mesh=init_device_mesh("cpu", (WIDTH,)))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-6)
        weights = dict(self.model.named_parameters())
        self.refitter = shunt.Refitter(
            fleet, source=weights, rounds=True, changes_only="device", checksum=True, strict=True
        )

    def train(self, step: int) -> tuple[list[list[float]], float]:
        """Returns the logits of its weights in BF16, and the share of those that the step has changed."""
        batch = torch.randint(1000, (4, 32), generator=torch.Generator().manual_seed(step * WIDTH + dist.get_rank()))
        self.model(batch, labels=batch).loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        changed = 0
        with torch.no_grad():
            for name, weight in self.model.named_parameters():
                now, before = weight.full_tensor().bfloat16(), self.rounded.get_parameter(name)  # type: ignore[attr-defined]
                changed += int((now != before).sum())
                before.copy_(now)
            return self.rounded(PROMPT[None]).logits[0].tolist(), changed / self.rounded.num_parameters()

    def refit(self, step: int, ranks: list[int]) -> shunt.RefitResult:
        return self.refitter.run(step, expected=ranks)


class Server:
    def __init__(self, fleet: shunt.Communicator) -> None:
        with torch.device("meta"):
            shapes = {name: weight.shape for name, weight in Qwen3MoeForCausalLM(CONFIG).named_parameters()}
        self.model = ServedMoe(CONFIG, dist.new_group())
        weights = shunt.engine_state(self.model, CONFIG, shapes, dist.get_rank(), WIDTH)
        self.refitter = shunt.Refitter(fleet, target=weights, changes_only="device", checksum=True, strict=True)
        self.rank = fleet.rank

    def refit(self) -> None:
        self.refitter.run()

    def catch_up(self, rendezvous: str, token: str) -> int:
        with shunt.Communicator.connect(rendezvous, self.rank - WIDTH, 2 * WIDTH, token=token, device="cpu") as servers:
            return self.refitter.catch_up(servers)

    def answer(self) -> tuple[list[list[float]], int | None]:
        return self.model(PROMPT).tolist(), self.refitter.version


def work(rank: int, own_rendezvous: str, rendezvous: str, token: str, calls: Connection) -> None:
    """One process, which carries out the controller's calls."""
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"tcp://{own_rendezvous}", rank=rank % WIDTH, world_size=WIDTH)
    fleet = shunt.Communicator.connect(
        rendezvous, rank, 3 * WIDTH, token=token, device="cpu", elastic=True, timeout=120
    )
    worker = Trainer(fleet) if rank < WIDTH else Server(fleet)
    calls.send("ready")
    for name, arguments in iter(calls.recv, None):
        calls.send(getattr(worker, name)(*arguments))
    dist.destroy_process_group()


class Workers:
    """The trainer or a replica, as its controller sees it."""

    def __init__(self, first_rank: int, rendezvous: str, token: str) -> None:
        context, own_rendezvous = multiprocessing.get_context("spawn"), free_address()
        self.ranks = list(range(first_rank, first_rank + WIDTH))
        self.pipes, self.processes = [], []
        for rank in self.ranks:
            ours, theirs = context.Pipe()
            self.pipes.append(ours)
            self.processes.append(
                context.Process(target=work, args=(rank, own_rendezvous, rendezvous, token, theirs), daemon=True)
            )
            self.processes[-1].start()

    def call(self, name: str, *arguments: object) -> "Workers":
        for pipe in self.pipes:
            pipe.send((name, arguments))
        return self

    def result(self) -> Any:
        """The first rank's, once all have answered."""
        return [pipe.recv() for pipe in self.pipes][0]

    def stop(self) -> None:
        for pipe in self.pipes:
            pipe.send(None)
        for process in self.processes:
            process.join()


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def refit(step: int, trainer: Workers, replicas: list[Workers]) -> None:
    logits, share = trainer.call("train", step).result()
    ranks = [rank for replica in replicas for rank in replica.ranks]
    everyone = [trainer.call("refit", step, ranks), *(replica.call("refit") for replica in replicas)]
    result, *_ = [workers.result() for workers in everyone]
    assert result.updated == set(ranks) and (step == 1 or not result.sent_everything), result
    for replica in replicas:
        served, version = replica.call("answer").result()
        torch.testing.assert_close(torch.tensor(served), torch.tensor(logits), rtol=0, atol=5e-6)
        assert version == step
    print(f"step {step}: {share:.1%} of the values changed, and {result.link_bytes} bytes updated ranks {ranks}")


def main() -> None:
    job = free_address(), secrets.token_hex()
    trainer, *replicas = [Workers(first_rank, *job) for first_rank in range(0, 3 * WIDTH, WIDTH)]
    for workers in trainer, *replicas:
        workers.result()
    for step in range(1, STEPS + 1):
        if step == KILLED_BEFORE:
            for process in replicas.pop(0).processes:
                process.kill()
                process.join()
        if step == REPLACED_BEFORE:
            replicas.insert(0, Workers(WIDTH, *job))
            replicas[0].result()
            servers = free_address(), secrets.token_hex()
            copying = [replica.call("catch_up", *servers) for replica in replicas]
            print(f"a new replica has taken version {[each.result() for each in copying][0]} from the other")
        refit(step, trainer, replicas)
    for workers in trainer, *replicas:
        workers.stop()


if __name__ == "__main__":
    main()
