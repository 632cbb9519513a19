"""The JVM inside this process: starting it, finding its classes, and translating what they throw."""

import atexit
import faulthandler
import gc
import importlib.util
import os
import resource
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import jpype
import jpype.config
import torch

JavaObject: TypeAlias = Any

_HOME = Path(__file__).parent / "java"
_STANDARD_ERROR = 2
_LARGEST_STACK = 256 << 20
_EXIT_GRACE_SECONDS = 2
_PACKAGES = {
    "dev.shunt.checkpoint.internal.reshard": "EngineLayout",
    "dev.shunt.comm": "Communicator",
    "dev.shunt.device": "Device DType Tensor",
    "dev.shunt.device.internal.cuda": "CudaDevices",
    "dev.shunt.ep": "CombineInput EpGroup Gradients Received",
    "dev.shunt.ep.balance": "Rebalancer",
    "dev.shunt.ep.config": "CombineFormat EpConfig ExpertIds Forwarding HandleConfig Layout Overflow Placement",
    "dev.shunt.quant": "Quantized Quantizer Recipe ScaleLayout",
    "dev.shunt.reshard": "Box Refitter ReshardConfig Resharder Shard",
    "java.lang": "IllegalArgumentException IllegalStateException Integer Long OutOfMemoryError Thread",
    "java.time": "Duration",
    "java.util": "ArrayList HashMap HashSet",
}


class ShuntError(RuntimeError):
    """A peer has died or is late, a kernel has found a fault, or the machine lacks something."""

    __module__ = "shunt"


class _Classes:
    """Java's classes by their simple names. Asking for the first one starts the JVM."""

    def __getattr__(self, name: str) -> JavaObject:
        for package, names in _PACKAGES.items():
            if name in names.split():
                _start()
                setattr(self, name, jpype.JClass(f"{package}.{name}"))
                return getattr(self, name)
        raise AttributeError(name)


java = _Classes()
_starting = threading.Lock()
_owner: int | None = None  # the process that has the JVM's threads
_calls_in_progress: set[object] = set()
_is_exiting = False


def is_forked() -> bool:
    return _owner not in (None, os.getpid())


def check_not_forked() -> None:
    if is_forked():
        raise RuntimeError(
            "Shunt cannot be used in a process that was forked after its first use; use the 'spawn' start method"
        )


def translate(error: JavaObject) -> Exception:
    if isinstance(error, java.IllegalArgumentException):
        return ValueError(str(error.getMessage()))
    if isinstance(error, java.IllegalStateException):
        return RuntimeError(str(error.getMessage()))
    if isinstance(error, java.OutOfMemoryError):
        return MemoryError(str(error.getMessage()))
    is_shunts = str(error.getClass().getName()).startswith("dev.shunt.")
    return ShuntError(str(error.getMessage() if is_shunts else error.stacktrace()))


@contextmanager
def translated() -> Iterator[None]:
    check_not_forked()
    _calls_in_progress.add(call := object())
    try:
        if _is_exiting:
            raise RuntimeError("Shunt cannot be used while the process exits; join the threads that use it first")
        yield
    except jpype.JException as error:
        raise translate(error) from None
    finally:
        _calls_in_progress.remove(call)


@atexit.register
def _let_calls_end() -> None:
    """Just before JPype ends the JVM, which crashes a thread that is returning from it. A blocked one does no harm."""
    global _is_exiting
    _is_exiting = True
    deadline = time.monotonic() + _EXIT_GRACE_SECONDS
    while _calls_in_progress and not is_forked() and time.monotonic() < deadline:
        time.sleep(0.005)


def duration(seconds: float) -> JavaObject:
    return java.Duration.ofMillis(round(seconds * 1000))


def integer_set(values: Any) -> JavaObject:
    return java.HashSet([java.Integer(value) for value in values])


def _start() -> None:
    global _owner
    check_not_forked()
    with _starting:
        if _owner is not None:
            return
        jars = sorted(map(str, (_HOME / "jars").glob("*.jar")))
        if not jars:
            raise ShuntError(f"{_HOME} has no jars; install the package with pip, which builds them")
        if _is_cuda_12():
            jars = [*map(str, (_HOME / "jars" / "cuda12").glob("*.jar")), *jars]
        if jpype.isJVMStarted():
            for jar in jars:
                jpype.addClassPath(jar)
        else:
            _start_own(jars)
        os.register_at_fork(after_in_child=_disown)
        _owner = os.getpid()


def _start_own(jars: list[str]) -> None:
    _put_faulthandler_first()
    library = _HOME / "runtime" / "lib" / "server" / "libjvm.so"
    jpype.startJVM(*_options(), jvmpath=str(library), classpath=jars, interrupt=False)
    # JPype would pair Python's collections with Java's, which stop the proxy, and in a forked process never end.
    gc.callbacks[:] = [callback for callback in gc.callbacks if getattr(callback, "__module__", "") != "_jpype"]
    # The process waits at its exit for the thread that made the JVM, unless that is attached again as a daemon.
    java_thread = jpype.JClass("java.lang.Thread")
    java_thread.detach()
    java_thread.attachAsDaemon()


def _options() -> list[str]:
    stack, _ = resource.getrlimit(resource.RLIMIT_STACK)
    options = [
        "-Xrs",  # SIGINT and SIGTERM stay Python's
        f"-Xss{stack if 0 < stack < _LARGEST_STACK else _LARGEST_STACK}",  # or it would shorten the main thread's
        "-Xms32m",
        "-XX:-UsePerfData",
        "-Xlog:disable",
        "-Xlog:all=warning:stderr",
        "--enable-native-access=ALL-UNNAMED",
        "-Dorg.bytedeco.javacpp.maxPhysicalBytes=0",  # it would count PyTorch's memory against Java's heap
    ]
    nvidia = importlib.util.find_spec("nvidia")
    folders = (nvidia and nvidia.submodule_search_locations) or ()
    parts = ("cuda_nvrtc", "cuda_runtime") if _is_cuda_12() else ("cu13",)
    homes = [str(Path(folder, part)) for folder in folders for part in parts]
    return [*options, f"-Dshunt.cuda.home={':'.join(homes)}"] if homes else options


def _is_cuda_12() -> bool:
    return (torch.version.cuda or "").startswith("12.")


def _put_faulthandler_first() -> None:
    """The JVM needs SIGSEGV for its own ends, and passes a real fault on to the handler that was there before it.

    Once enabled, faulthandler installs nothing more. Disabling it would remove the JVM's handler, so that only points
    it at standard error again.
    """

    def reset() -> bool:
        faulthandler.enable(_STANDARD_ERROR)
        return True

    if not faulthandler.is_enabled():
        reset()
    faulthandler.disable = reset  # type: ignore[assignment]


def _disown() -> None:
    jpype.config.onexit = False
    vars(java).clear()
