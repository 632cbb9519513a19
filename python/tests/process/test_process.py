"""The JVM is a good guest. Each test runs a program of its own."""

import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from importlib import metadata
from pathlib import Path

import pytest

import shunt

PRELUDE = """
import faulthandler, gc, os, signal, sys, threading, time
import torch, shunt

def new_handle(communicator=None):
    communicator = communicator or shunt.Communicator.from_environment(device="cpu")
    return shunt.EpGroup(communicator, "low_latency", experts=4, top_k=2, hidden=8, max_tokens=4).new_handle()

def step(handle):
    x = torch.ones(4, 8, dtype=torch.bfloat16)
    received = handle.dispatch(x, torch.tensor([[0, 3]] * 4), torch.ones(4, 2))
    assert handle.combine(received.tokens, received).equal(2 * x)

def java_uses_sigsegv():
    import jpype
    try:
        jpype.JClass("java.util.ArrayList")(jpype.JObject(None, "java.util.Collection"))
    except jpype.JException:
        return True
"""


@pytest.fixture
def start():
    started = []

    def run(program, **variables):
        command = program if isinstance(program, list) else [sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, env=environment, text=True, **pipes))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.communicate()


def finish(process, status=0, timeout=100):
    output, errors = process.communicate(timeout=timeout)
    assert process.returncode == status, errors
    return output + errors


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def job(size):
    common = {
        "WORLD_SIZE": size,
        "SHUNT_RENDEZVOUS": f"127.0.0.1:{free_port()}",
        "SHUNT_TOKEN": "a secret of this test",
    }
    return [common | {"RANK": rank, "SHUNT_TIMEOUT_MS": 600_000} for rank in range(size)]


def test_faulthandler_threads_forks_and_exit(start):
    output = finish(
        start("""
        import jpype
        assert not jpype.isJVMStarted()
        handles = []
        threads = [threading.Thread(target=lambda: handles.append(new_handle())) for _ in range(3)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]

        for switch in (faulthandler.enable, faulthandler.disable, faulthandler.enable):
            switch()
            assert java_uses_sigsegv()

        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 8
            def __getitem__(self, index):
                gc.collect()
                try:
                    step(handles[0])
                except RuntimeError as error:
                    return str(error)

        for messages in torch.utils.data.DataLoader(Data(), num_workers=2, multiprocessing_context="fork"):
            assert "forked" in messages[0]
            step(handles[0])
        if os.fork() == 0:
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7

        for _ in range(30):
            threads = [threading.Thread(target=step, args=[handle]) for handle in handles]
            [thread.start() for thread in threads], [thread.join() for thread in threads]

        def recurse(depth):  # through C, and so on the thread's own stack
            return depth and sum(map(recurse, [depth - 1]))
        sys.setrecursionlimit(10_000)
        recurse(700)
        print("done")
        """)
    )
    assert output.startswith("done")
    assert "Traceback" not in output


def test_real_crash_still_gets_its_traceback(start):
    program = """
        step(new_handle())
        faulthandler.enable()
        import ctypes, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(8)
        """
    assert "in string_at" in finish(start(program), -signal.SIGSEGV)


def test_ctrl_c_ends_a_wait_that_holds_no_gil_and_the_peer_hears(start):
    waiter, peer = job(2)
    waiting = start(
        """
        handle = new_handle()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
        threading.Timer(0.5, lambda: print("waiting", flush=True)).start()
        step(handle)
        """,
        **waiter,
    )
    late = start(
        """
        handle = new_handle()
        woken = threading.Event()
        signal.signal(signal.SIGUSR1, lambda *_: woken.set())
        woken.wait()
        step(handle)
        """,
        **peer,
    )
    assert waiting.stdout.readline() == "waiting\n"
    waiting.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in finish(waiting, -signal.SIGINT)
    late.send_signal(signal.SIGUSR1)
    assert "shunt.ShuntError: rank 1: " in finish(late, 1)


def test_signal_ends_a_wait_for_ranks_that_never_come(start):
    process = start(
        """
        shunt.quantize(torch.ones(32), shunt.Recipe.mxfp8())
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(5))
        print("connecting", flush=True)
        new_handle()
        """,
        **job(2)[0],
    )
    assert process.stdout.readline() == "connecting\n"
    time.sleep(0.5)
    process.terminate()
    finish(process, 5)


def test_exit_lets_an_interrupted_call_leave_java_first(start):
    program = """
        shunt.quantize(torch.ones(32), shunt.Recipe.mxfp8())

        def translate_late(error, translate=shunt._jvm.translate):
            time.sleep(0.5)
            print("left Java with", type(translate(error)).__name__, flush=True)
            return translate(error)

        shunt._jvm.translate = translate_late
        signal.signal(signal.SIGALRM, lambda *_: sys.exit(5))
        signal.alarm(1)
        new_handle()
        """
    assert "left Java with ShuntError" in finish(start(program, **job(2)[0]), 5)


@pytest.mark.parametrize("call", ["step(handle)", "communicator.barrier()"])
def test_exit_ends_a_daemon_threads_wait(start, call):
    program = f"""
        communicator = shunt.Communicator.from_environment(device="cpu")
        handle = new_handle(communicator)
        if communicator.rank == 1:
            signal.pause()
        threading.Thread(target=lambda: {call}, daemon=True).start()
        time.sleep(1)
        sys.exit(5)
        """
    exiting, _ = (start(program, **variables) for variables in job(2))
    finish(exiting, 5)


def test_python_trainer_refits_a_java_server(start, tmp_path):
    java = Path(shunt.__file__).parent / "java"
    jdk = os.environ.get("SHUNT_TEST_JDK")
    if not jdk:
        pytest.skip("it needs a JDK to compile the server, at SHUNT_TEST_JDK")
    *trainers, server = job(3)
    serving = start(
        [f"{jdk}/bin/java", "-cp", f"{java}/jars/*", str(Path(__file__).with_name("Server.java"))], **server
    )
    program = f"""
        import torch.distributed as dist
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
        dist.init_process_group("gloo", "file://{tmp_path}/store", world_size=2, rank=int(os.environ["RANK"]))
        weight = distribute_tensor(torch.arange(6.0).view(3, 2), init_device_mesh("cpu", (2,)), [Shard(0)])
        shunt.Resharder(shunt.Communicator.from_environment(device="cpu")).reshard({{"weight": weight}})
        """
    for trainer in [start(program, **variables) for variables in trainers]:
        finish(trainer)
    assert "0.0 1.0 2.0 3.0 4.0 5.0" in finish(serving)


def test_process_takes_a_dead_ranks_place(start):
    program = """
        communicator = shunt.Communicator.from_environment(device="cpu", elastic=True)
        group = shunt.EpGroup(communicator, "low_latency", experts=4, top_k=2, hidden=8, max_tokens=4, masking=True)
        handle = group.new_handle()
        if "DIES" in os.environ:
            step(handle)
            os._exit(7)
        if communicator.rank == 1:
            step(handle)
            while group.active_ranks() == [0, 1]:
                communicator.admit()
            print("alone", flush=True)
        while group.active_ranks() != [0, 1]:
            communicator.admit()
        assert handle.placement() == [[-1, -1], [2, 3]]
        handle.set_placement([[0, 1], [2, 3]])
        step(handle)
        communicator.barrier()
        """
    first, second = job(2)
    dying, survivor = start(program, DIES=1, **first), start(program, **second)
    finish(dying, 7)
    assert survivor.stdout.readline() == "alone\n"
    finish(start(program, **first))
    finish(survivor)


def test_packages_have_the_version_of_their_jars():
    (jar,) = (Path(shunt.__file__).parent / "java" / "jars").glob("ep-api-*")
    assert {metadata.version("shunt"), metadata.version("shunt-deep-ep")} == {jar.stem.removeprefix("ep-api-")}


@pytest.mark.parametrize("name", ["first_step", "rebalance", "refit"])
def test_example(start, name):
    example = Path(__file__).parents[2] / "examples" / f"{name}.py"
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    assert "rank 1 " in finish(start([*launcher, str(example)]))


@pytest.mark.timeout(600)
def test_example_of_a_refit_loop(start):
    example = Path(__file__).parents[2] / "examples" / "refit_loop.py"
    output = finish(start([sys.executable, str(example)]), timeout=500)
    assert "has taken version 5" in output and "step 8" in output
