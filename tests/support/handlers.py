"""Stands in for a signal, at each point outside the shield where Python could run its handler."""

import itertools
import sys

from anygemm.core import interrupts
from tests.support import driverless


def with_handler(point, handler, work):
    """Whether `work` has so many points: starts of functions, returns from C, and ends of loops."""
    points, last = itertools.count(), {}

    def maybe(frame):
        inside = frame
        while inside and inside.f_code.co_filename != driverless.__file__:
            inside = inside.f_back
        if not (inside or interrupts.shield.depth) and next(points) == point:
            reached.append(True)
            handler()

    def profile(frame, event, _):
        if event in ("call", "c_return"):
            maybe(frame)
        elif event == "return" and frame.f_code.co_filename == driverless.__file__:
            maybe(frame.f_back)

    def trace(frame, event, _):
        if event == "line":
            looped, last[id(frame)] = frame.f_lasti < last.get(id(frame), 0), frame.f_lasti
            if looped:
                maybe(frame)
        elif event == "call":
            last[id(frame)] = 0
        return trace

    reached, hooks = [], (sys.getprofile(), sys.gettrace())
    try:
        sys.settrace(trace)
        sys.setprofile(profile)
        work()
    except KeyboardInterrupt:
        assert reached
    finally:
        sys.setprofile(hooks[0])
        sys.settrace(hooks[1])
    return bool(reached)


def stop():
    raise KeyboardInterrupt
