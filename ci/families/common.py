"""Running Shunt, and loading what it wrote."""

import subprocess
from pathlib import Path
from typing import Any

import torch
import transformers

SHUNT = Path(__file__).resolve().parents[2] / "bin" / "shunt"


def shunt(*arguments: object) -> None:
    result = subprocess.run(
        [SHUNT, *map(str, arguments), "--device", "cpu"], capture_output=True, text=True, timeout=600, check=False
    )
    assert result.returncode == 0, result.stderr


def load(folder: Path, dtype: torch.dtype = torch.float32) -> Any:
    """The folder's model, which must have found each of its parameters there, and nothing else."""
    architecture = transformers.AutoConfig.from_pretrained(folder).architectures[0]
    model, report = getattr(transformers, architecture).from_pretrained(folder, dtype=dtype, output_loading_info=True)
    assert not any(report.values()), (folder, report)
    return model.eval()


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    assert actual.shape == expected.shape, (actual.shape, expected.shape)
    return float((actual.double() - expected.double()).norm() / expected.double().norm().clamp_min(1e-30))
