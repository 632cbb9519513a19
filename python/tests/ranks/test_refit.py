from enum import Enum
from types import SimpleNamespace

import pytest
import torch

import shunt

pytest.importorskip("transformers")
from engines import CONFIG, apart, shapes_of, trained  # noqa: E402

LAYER = "model.layers.1"
TILES = shunt.Recipe.fp8(128, 128)


def model_of(parameters):
    model = torch.nn.Module()
    for name, value in parameters.items():
        module = model
        for step in name.split(".")[:-1]:
            if not hasattr(module, step):
                module.add_module(step, torch.nn.Module())
            module = getattr(module, step)
        module.register_parameter(name.split(".")[-1], torch.nn.Parameter(torch.zeros_like(value), False))
    return model


def served(weights, rank, by_expert):
    """Some of one of two ranks' parameters, worked out by hand. Both have the one KV head."""
    q, k, v = (weights[f"{LAYER}.self_attn.{part}_proj.weight"] for part in "qkv")
    gate, up = (weights[f"model.layers.0.mlp.{part}_proj.weight"].chunk(2)[rank] for part in ("gate", "up"))
    w13, w2 = weights[f"{LAYER}.mlp.experts.gate_up_proj"], weights[f"{LAYER}.mlp.experts.down_proj"]
    halves = torch.cat([part.chunk(2, 1)[rank] for part in w13.chunk(2, 1)], 1)
    embeddings = torch.nn.functional.pad(weights["model.embed_tokens.weight"], (0, 0, 0, 20))
    return {
        "model.embed_tokens.weight": embeddings.chunk(2)[rank],
        "model.layers.0.mlp.gate_up_proj.weight": torch.cat([gate, up]),
        f"{LAYER}.self_attn.qkv_proj.weight": torch.cat([q.chunk(2)[rank], k, v]),
        f"{LAYER}.self_attn.o_proj.weight": weights[f"{LAYER}.self_attn.o_proj.weight"].chunk(2, 1)[rank].contiguous(),
        "model.layers.0.self_attn.o_proj.weight": weights["model.layers.0.self_attn.o_proj.weight"],  # not split
        f"{LAYER}.mlp.gate.weight": weights[f"{LAYER}.mlp.gate.weight"],
        f"{LAYER}.mlp.experts.w13_weight": w13.chunk(2)[rank] if by_expert else halves,
        f"{LAYER}.mlp.experts.w2_weight": w2.chunk(2, 0 if by_expert else 2)[rank].contiguous(),
    }


def in_fp8(parameters):
    result = dict(parameters)
    for name, value in parameters.items():
        if name.endswith(("qkv_proj.weight", "w13_weight", "w2_weight")):
            result[name], result[f"{name}_scale_inv"], _ = shunt.quantize(value, TILES)
    return result


@pytest.mark.parametrize(("stacked", "by_expert", "fp8"), [(1, 0, 0), (1, 1, 1), (0, 0, 1), (0, 1, 0)])
def test_engine_gets_its_parameters(communicator, device, stacked, by_expert, fp8):
    def offered(version):
        return trained(version, device) if stacked else apart(trained(version, device))

    def wanted(version):
        parameters = served(trained(version, device), communicator.rank - 1, by_expert)
        return in_fp8(parameters) if fp8 else parameters

    is_trainer = communicator.rank == 0
    source, model = (offered(0), None) if is_trainer else (None, model_of(wanted(0)))
    target = model and shunt.engine_state(model, CONFIG, shapes_of(offered(0)), communicator.rank - 1, 2)
    with shunt.Refitter(communicator, source, target, changes_only="device", checksum=True) as refitter:
        for version in 1, 2:
            if is_trainer:
                for name, weight in offered(version).items():
                    source[name].copy_(weight)
            result = refitter.run(version if is_trainer else None)
            assert (result.version, result.updated) == (version, {1, 2})
            assert result.sent_everything == ({1, 2} if version == 1 else set())
            assert refitter.version == (None if is_trainer else version)
            for name, value in {} if is_trainer else wanted(version).items():
                assert torch.equal(model.get_parameter(name).view(torch.uint8), value.view(torch.uint8)), name


def test_server_catches_up_from_another(communicator, device):
    weight = torch.full((5, 7), float(communicator.rank), device=device)
    sides = ({"w": weight}, None) if communicator.rank == 0 else (None, {"w": weight})
    with shunt.Refitter(communicator, *sides, changes_only="device") as refitter:
        weight += 3
        refitter.run(7 if communicator.rank == 0 else None)
        if communicator.rank == 2:
            weight.zero_()
            refitter.invalidate()
        assert refitter.catch_up(communicator) == 7
        assert (weight == 3).all()
        assert not refitter.run(8 if communicator.rank == 0 else None).sent_everything


def test_strict_plan_names_what_is_unwanted_or_rounded(communicator, device):
    source = {"w": torch.ones(4, device=device), "misspelt": torch.ones(4, device=device)}
    target = {"w": torch.zeros(4, dtype=torch.bfloat16, device=device)}
    with shunt.Resharder(communicator, strict=True) as resharder:
        with pytest.raises(ValueError, match="(?s)round 'w'.*offers 'misspelt'"):
            resharder.plan(source, target)
        resharder.plan({"w": source["w"]}, target, rounds=True).close()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({f"{LAYER}.mlp.router.weight": torch.zeros(4, 256)}, "needs the trainer's .*router.weight"),
        ({f"{LAYER}.mlp.experts.w13_weight": torch.zeros(4, 320, 256)}, "no rank's part"),
        ({f"{LAYER}.mlp.experts.w2_weight": torch.zeros(5, 256, 128)}, "no rank's part"),  # with a shared expert
        ({"lm_head.weight": torch.zeros(160, 256, dtype=torch.float8_e4m3fn)}, r"needs FP32 scales \[2, 2\]"),
        ({f"{LAYER}.self_attn.kv_b_proj.weight": torch.zeros(1)}, "derive other tensors"),
    ],
)
def test_parameter_that_cannot_be_refitted_is_named(communicator, device, parameters, message):
    with pytest.raises(ValueError, match=message):
        target = shunt.engine_state(model_of(parameters).to(device), CONFIG, shapes_of(trained(0)), 0, 2)
        shunt.Refitter(communicator, target=target)


def test_repacked_experts_are_refused():
    model = model_of({"experts.w2_weight": torch.zeros(1)})
    model.experts.quant_method = SimpleNamespace(unquantized_backend=Enum("Backend", "FLASHINFER").FLASHINFER)
    with pytest.raises(ValueError, match="repacked it for FLASHINFER"):
        shunt.engine_state(model, CONFIG, {})
