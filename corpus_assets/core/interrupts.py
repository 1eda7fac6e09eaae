"""Ctrl-C and SIGTERM that cannot get lost.

An interrupt is raised in whatever code is running. Python drops it if that is a finalizer, which every import
runs, and a compiled library may drop it too, or raise an error of its own instead.
"""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from types import FrameType
from typing import Any

REPEAT_SECONDS = 0.1
SIGNALS = (signal.SIGINT, signal.SIGTERM)
_INSISTING = ContextVar("insisting", default=False)


def raise_on(*numbers: signal.Signals) -> None:
    for number in numbers:
        signal.signal(number, signal.default_int_handler)


def is_interrupt(error_name: str) -> bool:
    """Python's or Dagster's."""
    return error_name in ("KeyboardInterrupt", "DagsterExecutionInterruptedError")


def insisting_again() -> AbstractContextManager[None]:
    """Only within the command line's own block, as the signals of any other process are not ours to handle."""
    return insistent_interrupts() if _INSISTING.get() else nullcontext()


@contextmanager
def insistent_interrupts() -> Iterator[None]:
    """After a signal, the block ends with the interrupt that the signal's handler raises, and soon."""
    if threading.current_thread() is not threading.main_thread():  # Python interrupts the main thread only.
        yield
        return
    handlers: dict[int, Any] = {number: signal.getsignal(number) for number in SIGNALS}
    report_dropped, undo, interrupted = sys.unraisablehook, ExitStack(), False

    def insist() -> None:
        nonlocal interrupted
        interrupted = True
        undo.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, _repeat))
        undo.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        signal.setitimer(signal.ITIMER_REAL, REPEAT_SECONDS, REPEAT_SECONDS)

    def handle(number: int, frame: FrameType | None) -> None:
        insist()
        handlers[number](number, frame)

    def dropped(drop: sys.UnraisableHookArgs) -> None:
        if is_interrupt(drop.exc_type.__name__):
            insist()
        else:
            report_dropped(drop)

    try:
        with undo:
            undo.callback(_INSISTING.reset, _INSISTING.set(True))
            undo.callback(setattr, sys, "unraisablehook", report_dropped)
            sys.unraisablehook = dropped
            for number, handler in handlers.items():
                undo.callback(signal.signal, number, handler)
                signal.signal(number, handle)
            yield
    finally:
        if interrupted and not is_interrupt(type(sys.exception()).__name__):
            signal.raise_signal(signal.SIGINT)


def _repeat(_number: int, _frame: FrameType | None) -> None:
    if sys.exception() is None:  # Otherwise the interrupt is on its way out, and what runs is the cleaning up.
        signal.raise_signal(signal.SIGINT)
