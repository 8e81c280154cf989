"""How soon Ctrl-C stops a loop of large products, and how soon the device is then idle.

python benchmarks/interrupt.py --device cuda --size 16384
"""

import argparse
import signal
import threading
import time

import anygemm as ag


def interrupted(x: ag.Array, after: float) -> tuple[float, float]:
    """The seconds from the signal to the exception, and to the end of the queued work."""

    def press() -> None:
        pressed.append(time.perf_counter())
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    pressed: list[float] = []
    try:
        threading.Timer(after, press).start()
        while True:
            x @ x
    except KeyboardInterrupt:
        answered = time.perf_counter()
    x.device.synchronize()
    return answered - pressed[0], time.perf_counter() - pressed[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--size", type=int, default=16384)
    options = parser.parse_args()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    x = ag.random((options.size, options.size), 1, device=options.device)
    x @ x
    x.device.synchronize()
    answered, idle = map(max, zip(*(interrupted(x, it) for it in (0.3, 0.45, 0.6)), strict=True))
    print(
        f"{x.device.id} ({x.device.name}), {options.size}^3, the worst of three: "
        f"answered in {answered:.2f} s, idle in {idle:.2f} s"
    )


if __name__ == "__main__":
    main()
