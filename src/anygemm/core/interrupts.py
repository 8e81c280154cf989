"""Keeps signal handlers from running while a device's state is half changed.

Python runs a handler on the main thread between any two bytecodes, and it may raise, as Ctrl-C's
does. Inside `with shield:` a signal is only noted. Its handler runs at the next `checkpoint`, or
when the outermost block ends. Other threads run no handlers, so there the shield does nothing.

Code calls `checkpoint`, `wait` or `poll` only where it could bear an exception, and a call of
anygemm from the handler too.
"""

import ctypes
import os
import signal
import struct
import sys
import threading
import time

# The wrappers in `signal` make an enum of each result, which takes longer than all the rest here.
from _signal import getsignal  # type: ignore[import-not-found]
from _signal import signal as setsignal
from collections.abc import Callable
from contextvars import copy_context
from functools import wraps
from threading import get_ident
from types import FrameType
from typing import Any, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")

#: The signals that programs stop work with. Every entry looks for new handlers of these.
_USUAL = [
    int(getattr(signal, f"SIG{name}"))
    for name in ("INT", "TERM", "ALRM", "HUP", "USR1", "USR2", "BREAK")
    if hasattr(signal, f"SIG{name}")
]
#: A survey of all signals costs a third of a small call, so it is trusted for this many seconds.
_SURVEY_HOLDS = 2e-3
#: A wait looks for signals this often.
_PATIENCE = 0.05
#: A poll spins this long, as a driver's own wait does, since a sleep can take a millisecond.
_SPIN = 0.02

_sigaction = None if sys.platform == "win32" else ctypes.PyDLL(None).sigaction
_Action = ctypes.c_char * 256
#: Where Linux, macOS and the BSDs have a sigaction's function and flags. glibc leaves junk between.
_essence = struct.Struct("16s120xi").unpack_from


class _StandIn:
    """Takes a handler's place. One that is ever left there acts as the handler does."""

    __slots__ = ("action", "handler", "number")

    def __init__(self, number: int, handler: Any) -> None:
        self.number, self.handler = number, handler
        #: The system's record of the signal, if setting a handler would lose something of it:
        #: asyncio's SA_RESTART, or a C library's own function.
        self.action: Any = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if shield.depth:
            shield.noted[number] = None
        else:
            self.handler(number, frame)

    def step_in(self) -> None:
        """Take the handler's place for the first time, and find out what that overwrites."""
        if _sigaction is None:
            setsignal(self.number, self)
            return
        before, after = _Action(), _Action()
        _sigaction(self.number, None, before)
        self.action = before
        setsignal(self.number, self)
        _sigaction(self.number, None, after)
        if _essence(before) == _essence(after):
            self.action = None
        else:
            self.restore_action()

    def restore_action(self) -> None:
        assert _sigaction
        _sigaction(self.number, self.action, None)


class _Shield:
    """Python looks for signals only at calls and loops, so `depth` is put right before either."""

    __slots__ = ("_expiry", "_stand_ins", "_swapped", "_usual", "depth", "noted", "thread")

    def __init__(self) -> None:
        self.thread = threading.main_thread().ident
        self.depth = 0
        #: The signals whose handlers are yet to run, in the order that they came.
        self.noted: dict[int, None] = {}
        self._swapped = False
        self._stand_ins: list[_StandIn] = []
        self._usual: list[Any] = []
        self._expiry = 0.0

    def __enter__(self) -> None:
        if get_ident() == self.thread:
            self.depth += 1
            if not self._swapped:
                try:
                    self._swap()
                except BaseException as error:
                    self.depth -= 1
                    if not self.depth:
                        self._restore()
                        self._deliver()
                    if not (isinstance(error, ValueError) and "main thread of" in str(error)):
                        raise
                    # Where Python is embedded, `threading` can be wrong about which thread is main.
                    self.thread = None

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        if get_ident() == self.thread:
            if self.depth > 1:
                self.depth -= 1
                return
            try:
                self._restore()
            finally:
                self.depth = 0
                if self.noted:
                    self._deliver()

    def pause(self) -> None:
        """Run the handlers of the noted signals. Meanwhile the stand-ins pass new ones on."""
        depth, self.depth, self._swapped = self.depth, 0, False
        try:
            self._deliver()
        finally:
            self.depth, self._expiry = depth, 0
            # A handler may have set others, or have left the shield in a call of its own.
            if depth:
                self._swap()

    def after_fork(self) -> None:
        self.noted.clear()
        if get_ident() != self.thread:
            self.thread, self.depth = get_ident(), 0
            self._restore()

    def _swap(self) -> None:
        usual, now = [*map(getsignal, _USUAL)], time.perf_counter()
        if usual == self._usual and now < self._expiry:
            for each in self._stand_ins:
                found = setsignal(each.number, each)
                if found is not each.handler and type(found) is not _StandIn:
                    each.handler, each.action, self._expiry = found, None, 0
                elif each.action:
                    each.restore_action()
        else:
            self._expiry = 0
            self._stand_ins = [
                found if type(found) is _StandIn else _StandIn(number, found)
                for number, found in enumerate(map(getsignal, range(1, signal.NSIG)), 1)
                if callable(found)
            ]
            for each in self._stand_ins:
                if getsignal(each.number) is each.handler:
                    each.step_in()
            self._usual, self._expiry = usual, now + _SURVEY_HOLDS
        self._swapped = True

    def _restore(self) -> None:
        self._swapped = False
        try:
            for known in self._stand_ins:
                if type(each := getsignal(known.number)) is _StandIn:
                    try:
                        setsignal(each.number, each.handler)
                    finally:
                        if each.action:
                            each.restore_action()
        except BaseException:
            # A handler that was back in its place has raised. The others must get theirs too.
            self._restore()
            raise
        if self._swapped:
            # Such a handler has called anygemm.
            self._restore()

    def _deliver(self) -> None:
        if self.noted:
            number = next(iter(self.noted))
            handler = getsignal(number)
            del self.noted[number]
            try:
                # Raising the signal anew would tell `set_wakeup_fd`, and so asyncio, a second time.
                if callable(handler):
                    handler(number, sys._getframe(1))
            finally:
                self._deliver()


shield = _Shield()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shield.after_fork)


def can_arrive() -> bool:
    """Whether this is the thread that runs handlers."""
    return get_ident() == shield.thread


def pending() -> bool:
    """Whether `checkpoint` would run a handler, for code that must first get to a safe point."""
    return bool(shield.noted) and can_arrive()


def checkpoint() -> None:
    if shield.noted and can_arrive():
        shield.pause()


def pass_on(error: BaseException) -> None:
    """For code outside the shield that catches a C function's error: it may be a handler's."""
    if error.__traceback__ and error.__traceback__.tb_next:
        raise error


def wait(arrives: Callable[[float], object]) -> None:
    """Wait for something, through a function that gives up and returns false after some seconds."""
    while not arrives(_PATIENCE):
        checkpoint()


def poll(is_done: Callable[[], object]) -> None:
    """Wait for something that can only be asked. Sleep adds about a hundredth to a long wait."""
    began = time.perf_counter()
    while not is_done():
        checkpoint()
        if (waited := time.perf_counter() - began) > _SPIN:
            time.sleep(min(waited / 100, _PATIENCE))


def ignoring_float_errors(function: Callable[P, T]) -> Callable[P, T]:
    """`np.errstate(all="ignore")` with no shield, which an interrupt could leave set for good."""
    quiet = np.errstate(all="ignore")(function)
    return wraps(function)(lambda *args, **kwargs: copy_context().run(quiet, *args, **kwargs))


class Lock:
    """A re-entrant lock that is held inside the shield. The wait for it can be interrupted."""

    def __init__(self, lock: "threading.RLock | None" = None) -> None:
        self._lock = lock or threading.RLock()

    def __enter__(self) -> None:
        shield.__enter__()
        if not self._lock.acquire(False):
            try:
                wait(lambda seconds: self._lock.acquire(timeout=seconds))
            except BaseException:
                shield.__exit__(None, None, None)
                raise

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self._lock.release()
        shield.__exit__(None, None, None)
