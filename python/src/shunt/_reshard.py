"""Moves state dicts from one sharding to another."""

from shunt._communicator import Communicator
from shunt._formats import Recipe
from shunt._jvm import JavaObject, is_forked, java, translated
from shunt._launcher import Launcher
from shunt._state import State, add_entries


class ReshardPlan:
    """Reshards that were checked together and fused. It keeps their tensors alive, and reads them at each run."""

    def __init__(self, launcher: Launcher, plan: JavaObject, resharder: JavaObject, tensors: object) -> None:
        self._launcher = launcher
        self._java = plan
        self._resharder = resharder
        self._tensors = tensors

    def run(self) -> None:
        """Enqueues this rank's part on the current stream. All ranks run a resharder's plans in the same order."""
        self._launcher.enqueue(self._java.run)
        if self._launcher.on_host:
            with translated():
                self._resharder.checkErrors()

    def close(self) -> None:
        """Waits for its runs, and lets go of its tensors."""
        if not is_forked():
            self._launcher.close(self._java)
            self._tensors = None

    def __enter__(self) -> "ReshardPlan":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Resharder:
    """Holds the staging of a communicator's reshards. Creating it is collective.

    Args:
        strict: whether to refuse a plan that offers a tensor which no rank wants, or rounds FP32 without `rounds`.
    """

    def __init__(self, communicator: Communicator, *, max_sms: int | None = None, strict: bool = False) -> None:
        with translated():
            config = java.ReshardConfig.defaults().withStrict(strict)
            config = config if max_sms is None else config.withMaxSms(max_sms)
        self._communicator = communicator
        self._java = communicator._collective(java.Resharder.create, communicator._java, config)
        self._launcher = communicator._new_launcher()
        self._plans: list[ReshardPlan] = []
        communicator._dependents.append(self)

    def plan(
        self, source: State = None, target: State = None, recipe: Recipe | None = None, *, rounds: bool = False
    ) -> ReshardPlan:
        """Collective. Each rank gives what it holds and what it wants, and tensors are matched by their names.

        Args:
            source: a state dict, which may be nested, or one tensor. A DTensor stands for this rank's part of it, and
                a plain tensor for the whole. What is not a tensor is passed over.
            target: the same. Its tensors are written in place.
            recipe: how the local tensors of `Quantized` targets are quantized, or those of such sources were.
            rounds: asks for FP32 to be rounded to narrower targets, as one side of a strict plan must.
        """
        with translated():
            builder = self._java.plan()
        storages = add_entries(builder, self._launcher, source, target, recipe, rounds)
        plan = ReshardPlan(self._launcher, self._communicator._collective(builder.build), self._java, storages)
        self._plans = [kept for kept in self._plans if kept._tensors is not None] + [plan]
        return plan

    def reshard(self, source: State = None, target: State = None, recipe: Recipe | None = None) -> None:
        """Collective: makes a plan, runs it, and waits for it. For work that repeats, keep a plan."""
        with self.plan(source, target, recipe) as plan:
            plan.run()
            self._launcher.wait_on_stream(lambda stream: stream.synchronize())
        self.check_errors()

    def check_errors(self) -> None:
        """Raises if a run has failed, as far as kernels have reported. To cover a run, synchronize its stream first."""
        with translated():
            self._java.checkErrors()

    def sleep(self) -> None:
        """Collective: gives back the device memory of its staging until `wake`. Plans and graphs stay valid."""
        self._communicator._collective(self._java.sleep)

    def wake(self) -> None:
        """Collective: takes that memory again. If any rank has too little, all raise, and may try again."""
        self._communicator._collective(self._java.wake)

    def close(self) -> None:
        """Waits for its runs, and closes its plans."""
        if not is_forked() and self in self._communicator._dependents:
            self._communicator._dependents.remove(self)
            self._launcher.close(self._java)
            for plan in self._plans:
                plan.close()

    def __enter__(self) -> "Resharder":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
