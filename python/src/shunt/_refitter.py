"""Brings servers' weights up to a trainer's, again and again."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import jpype

from shunt._communicator import Communicator
from shunt._formats import Recipe, check_choice
from shunt._jvm import integer_set, is_forked, java, translated
from shunt._state import State, add_entries


class RefitResult(NamedTuple):
    """How a run has ended, which is the same on every rank."""

    version: int
    updated: frozenset[int]  # the ranks that hold it whole
    sent_everything: frozenset[int]  # those that were sent every value, changed or not
    link_bytes: int
    network_bytes: int


class Refitter:
    """A plan that knows which version each rank holds, and outlives replicas in an elastic job. See docs/refit.md.

    `source`, `target`, `recipe` and `rounds` are as for `Resharder.plan`. All ranks must agree on the other settings,
    except on where a baseline is kept.

    Args:
        changes_only: sends only the values that have changed, and says where a source keeps its baseline.
        checksum: confirms each run, and sends every value to a target that was altered.
        strict: refuses a source that no rank wants, and rounding without `rounds`.
        release_staging: gives staging back after each run.
    """

    def __init__(
        self,
        communicator: Communicator,
        source: State = None,
        target: State = None,
        recipe: Recipe | None = None,
        *,
        rounds: bool = False,
        changes_only: Literal["device", "host"] | None = None,
        checksum: bool = False,
        strict: bool = False,
        release_staging: bool = False,
    ) -> None:
        self._communicator = communicator
        with translated():
            builder = java.Refitter.builder(communicator._java).checksum(checksum).releaseStaging(release_staging)
            builder.config(java.ReshardConfig.defaults().withStrict(strict))
            if changes_only is not None:
                memory = check_choice("changes_only", changes_only, ("device", "host"))
                builder.changesOnly(java.Refitter.Memory.valueOf(memory.upper()))
            self._storages = add_entries(builder, communicator._launcher, source, target, recipe, rounds)
            self._java = builder.build()
        communicator._dependents.append(self)

    def run(self, version: int | None = None, *, expected: Iterable[int] = ()) -> RefitResult:
        """Collective, among the ranks that are alive. It waits until the weights have moved.

        Args:
            version: given by the ranks that have sources. The others learn it.
            expected: ranks that a source waits for, up to the deadline, if they have yet to join.
        """
        with translated():
            arguments = () if version is None else (jpype.JLong(version), integer_set(expected))
        result = self._communicator._launcher.wait_on_stream(self._java.run, *arguments)
        updated, whole = frozenset(map(int, result.updated())), frozenset(map(int, result.sentEverything()))
        return RefitResult(int(result.version()), updated, whole, int(result.linkBytes()), int(result.networkBytes()))

    @property
    def version(self) -> int | None:
        """What this rank's targets hold whole: none during a run, or after one that failed."""
        with translated():
            held = self._java.version()
            return int(held.getAsLong()) if held.isPresent() else None

    def invalidate(self) -> None:
        """Says that something else has written the targets, so that they get every value next."""
        with translated():
            self._java.invalidate()

    def catch_up(self, servers: Communicator) -> int:
        """Collective over `servers`: copies the newest version among them to those that lack it, and returns it."""
        return int(servers._launcher.wait_on_stream(self._java.catchUp, servers._java))

    def close(self) -> None:
        """Frees its memory, and lets go of its tensors."""
        if not is_forked() and self in self._communicator._dependents:
            self._communicator._dependents.remove(self)
            self._communicator._launcher.close(self._java)
            self._storages = []

    def __enter__(self) -> "Refitter":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
