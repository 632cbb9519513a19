import copy

import pytest
import torch
from qwen3 import spread_experts
from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM, StaticCache

from reference import EXPERTS, TOP_K, assert_close

NEW_TOKENS = 6


@pytest.fixture(scope="module")
def models(communicator):
    torch.manual_seed(0)
    config = Qwen3MoeConfig(
        vocab_size=200,
        hidden_size=64,
        num_hidden_layers=3,
        num_attention_heads=4,
        num_key_value_heads=2,
        moe_intermediate_size=32,
        num_experts=EXPERTS,
        num_experts_per_tok=TOP_K,
        norm_topk_prob=True,
        initializer_range=0.2,
        experts_implementation="eager",
    )
    whole = Qwen3MoeForCausalLM(config).to(communicator.device)
    spread = copy.deepcopy(whole)
    with spread_experts(spread, communicator, max_tokens=32) as group:
        yield whole, spread, group
        group.check_errors()


def prompt_of(rank, device):
    return torch.randint(200, (2, 5 + 3 * rank), generator=torch.Generator().manual_seed(rank)).to(device)


def generate(model, prompt):
    return model.generate(prompt, attention_mask=torch.ones_like(prompt), do_sample=False, max_new_tokens=NEW_TOKENS)


@torch.no_grad()
def test_same_logits_and_tokens(models, communicator):
    whole, spread, _ = models
    prompt = prompt_of(communicator.rank, communicator.device)
    assert_close(spread(prompt).logits, whole(prompt).logits.cpu(), 1e-5)
    assert torch.equal(generate(spread, prompt), generate(whole, prompt))


def test_same_gradients(models, communicator):
    whole, spread, group = models
    prompts = [prompt_of(rank, communicator.device) for rank in range(communicator.size)]

    def gradients(model, batches):
        names, parameters = zip(*model.named_parameters(), strict=True)
        loss = sum(model(batch, labels=batch).loss for batch in batches)
        return dict(zip(names, torch.autograd.grad(loss, parameters), strict=True))

    own = prompts[communicator.rank : communicator.rank + 1]
    of_own, of_all = gradients(whole, own), gradients(whole, prompts)
    for name, actual in gradients(spread, own).items():
        # An expert learns from every rank's tokens.
        expected = of_all[name][group.local_experts] if ".experts." in name else of_own[name]
        assert_close(actual, expected.cpu(), 1e-4)


@torch.no_grad()
def test_captured_decode_step_generates_the_same(models, communicator, gpu):
    whole, spread, _ = models
    prompt = prompt_of(communicator.rank, gpu)
    cache = StaticCache(spread.config, max_cache_len=32)
    token = spread(prompt, past_key_values=cache).logits[:, -1:].argmax(-1)
    position = torch.full_like(token, prompt.size(1))

    def decode():
        mask = (torch.arange(32, device=gpu) <= position)[:, None, None]
        logits = spread(token, attention_mask=mask, position_ids=position, past_key_values=cache).logits
        token.copy_(logits.argmax(-1))
        position.add_(1)

    generated = [prompt, token.clone()]
    decode()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        decode()
    for _ in range(NEW_TOKENS - 1):
        generated.append(token.clone())
        graph.replay()
    assert torch.equal(torch.cat(generated, 1), generate(whole, prompt))
