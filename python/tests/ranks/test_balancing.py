import pytest
import torch

import shunt

EXPERTS, HIDDEN, TOKENS = 12, 128, 32


class Layer:
    """Expert e multiplies by e + 1, so each result and gradient shows which experts it met."""

    def __init__(self, communicator, algorithm, **options):
        self.rank, self.device = communicator.rank, communicator.device
        self.group = shunt.EpGroup(
            communicator,
            algorithm,
            experts=EXPERTS,
            top_k=2,
            hidden=HIDDEN,
            max_tokens=TOKENS,
            dtype=torch.float32,
            counters=True,
            **options,
        )
        self.handle = self.group.new_handle()
        self.factors = torch.tensor(self.group.local_experts, device=self.device) + 1.0
        first = torch.randint(0, 2, (TOKENS,), generator=torch.Generator().manual_seed(self.rank))
        self.ids = torch.stack([first, 2 + torch.arange(TOKENS) % (EXPERTS - 2)], 1).to(self.device)
        self.expected = (self.ids + 1.0).sum(1, keepdim=True).expand(-1, HIDDEN)

    def __call__(self, tokens):
        received = self.handle.dispatch(tokens, self.ids, torch.ones_like(self.ids, dtype=torch.float32))
        factors = (
            self.factors[:, None]
            if received.ids is None
            else self.factors[received.ids.clamp(0, len(self.factors) - 1)]
        )
        return self.handle.combine(received.tokens * factors.unsqueeze(-1), received)

    def check(self):
        tokens = torch.ones(TOKENS, HIDDEN, device=self.device, requires_grad=True)
        output = self(tokens)
        output.sum().backward()
        assert torch.equal(output, self.expected)
        assert torch.equal(tokens.grad, self.expected)


@pytest.mark.parametrize("algorithm", ["low_latency", "high_throughput"])
def test_results_and_gradients_outlast_a_rebalance(communicator, algorithm):
    layer = Layer(communicator, algorithm, spare_slots=2 * communicator.size)
    with layer.group, shunt.Rebalancer(communicator, staging_bytes=1) as rebalancer:
        with torch.no_grad():
            layer(torch.ones(TOKENS, HIDDEN, device=layer.device))
        assert layer.handle.counters().rows == layer.ids.flatten().bincount(minlength=EXPERTS).tolist()
        loads = rebalancer.loads(layer.handle)
        assert sum(loads) == 2 * TOKENS * communicator.size
        layer.check()

        better = rebalancer.balance(layer.handle.placement(), loads)
        rebalancer.move([layer.handle], better, [layer.factors])

        assert layer.handle.placement() == better
        assert rebalancer.imbalance(better, loads) < 1.05
        layer.check()
        layer.handle.reset_counters()
        assert not any(layer.handle.counters().rows)


def test_callers_own_move(communicator):
    slots = torch.arange(EXPERTS).view(communicator.size, -1)
    layer = Layer(communicator, "low_latency", placement=slots)
    with layer.group:
        layer.check()
        layer.factors.copy_(slots.flip(0, 1)[layer.rank] + 1)
        layer.handle.set_placement(slots.flip(0, 1))
        layer.check()
        with pytest.raises(ValueError, match="each rank's slots"):
            layer.handle.set_placement([0, 1])


def test_backward_pass_from_before_a_move_raises(communicator):
    layer = Layer(communicator, "low_latency")
    with layer.group, shunt.Rebalancer(communicator) as rebalancer:
        output = layer(torch.ones(TOKENS, HIDDEN, device=layer.device, requires_grad=True))
        rebalancer.move([layer.handle], layer.handle.placement()[::-1], [layer.factors])
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            output.sum().backward()


def test_experts_that_no_rank_has_are_loaded(communicator):
    layer = Layer(communicator, "high_throughput", masking=True)
    whole = layer.handle.placement()
    with layer.group, shunt.Rebalancer(communicator) as rebalancer:
        layer.handle.set_placement([[-1] * len(slots) for slots in whole])
        layer.factors.zero_()
        with pytest.raises(FileNotFoundError):
            rebalancer.move([layer.handle], whole, [layer.factors], load=lambda *_: open("no such file"))  # noqa: SIM115

        rebalancer.move([layer.handle], whole, [layer.factors], load=lambda expert, slot: slot[0].fill_(expert + 1))

        layer.check()
        assert layer.group.skipped_operations() == 0


def test_graph_goes_on_with_the_new_placement(communicator, gpu):
    layer = Layer(communicator, "low_latency", spare_slots=communicator.size)
    tokens = torch.ones(TOKENS, HIDDEN, device=gpu)
    with layer.group, shunt.Rebalancer(communicator) as rebalancer, torch.no_grad():
        layer(tokens)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            output = layer(tokens)
        better = rebalancer.balance(layer.handle.placement(), rebalancer.loads(layer.handle))
        rebalancer.move([layer.handle], better, [layer.factors])
        graph.replay()
        assert torch.equal(output, layer.expected)
