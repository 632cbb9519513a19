"""Holds shunt quantize, dequantize and reshard to what transformers and PyTorch make of their output.

Its arguments are the families to check, or none for all. A folder stands for the model in it.
"""

import sys
import tempfile
from pathlib import Path

import transformers

import quantized
import sharded
import tiny


def main(families: list[str]) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for family in families or tiny.SETTINGS:
        with tempfile.TemporaryDirectory() as directory:
            work = Path(directory)
            whole = Path(family)
            if family in tiny.SETTINGS:
                whole = work / "whole"
                tiny.save(family, whole)
            report = [quantized.check(whole, work), sharded.check(whole, work)]
            print(f"{family}: {'; '.join(report)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
