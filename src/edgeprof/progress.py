"""Lets any layer say what it is waiting for, without knowing who listens.

Nothing is shown until the command line, or a notebook, installs a reporter.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

Unit = Literal["steps", "bytes", "seconds"]


class Task:
    """One wait. This base class shows nothing."""

    def update(self, completed: float | None = None, description: str | None = None) -> None:
        """Set how much is done, in the task's unit, or what is happening now."""


class Reporter:
    @contextmanager
    def task(self, description: str, total: float | None, unit: Unit) -> Iterator[Task]:
        yield Task()

    def say(self, message: str) -> None:
        """One line that stays on the screen."""


_reporters = [Reporter()]


@contextmanager
def reporting_to(reporter: Reporter) -> Iterator[None]:
    _reporters.append(reporter)
    try:
        yield
    finally:
        _reporters.remove(reporter)


@contextmanager
def task(description: str, total: float | None = None, unit: Unit = "steps") -> Iterator[Task]:
    with _reporters[-1].task(description, total, unit) as started:
        yield started


class _Unseen(Reporter):
    def __init__(self, outer: Reporter) -> None:
        self._outer = outer

    def say(self, message: str) -> None:
        self._outer.say(message)


@contextmanager
def only_task(description: str, total: float) -> Iterator[Task]:
    """One that stands for all those within it, which are not shown."""
    with task(description, total) as started, reporting_to(_Unseen(_reporters[-1])):
        yield started


def say(message: str) -> None:
    _reporters[-1].say(message)
