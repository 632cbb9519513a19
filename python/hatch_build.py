"""Builds Shunt's jars, and puts them in the package with a Java runtime."""

import os
import platform
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Of the commands' class path, the library and what it depends on.
LIBRARY_JARS = ("jit-headers", "device", "quant-fp8", "comm-", "ep-kernels", "ep-api", "reshard", "ep-balance")
RULES_JARS = ("checkpoint", "tensor-io", "jackson-")
DEPENDENCY_JARS = ("javacpp-", "cuda-", "jna-")


class BuildJava(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        libexec = Path(self.root).parent / "libexec"
        if not (libexec / "build").exists():
            raise SystemExit("shunt: building needs the whole repository around python/; clone it, or give pip its URL")
        class_path = self._run(libexec / "build")

        java = Path(self.root, "src", "shunt", "java")
        shutil.rmtree(java, ignore_errors=True)
        (java / "jars").mkdir(parents=True)
        for jar in map(Path, class_path.strip().split(os.pathsep)):
            if jar.name.startswith(LIBRARY_JARS + RULES_JARS + DEPENDENCY_JARS):
                shutil.copy(jar, java / "jars")
        shutil.copytree(self._run(libexec / "cuda12").strip(), java / "jars" / "cuda12")
        self._run(libexec / "runtime", java / "runtime")
        build_data.update(pure_python=False, tag=f"py3-none-linux_{platform.machine()}")

    @staticmethod
    def _run(*command: Path) -> str:
        finished = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        if finished.returncode != 0:
            raise SystemExit("shunt: building the wheel needs Maven and a JDK (17 or later); see the error above")
        return finished.stdout
