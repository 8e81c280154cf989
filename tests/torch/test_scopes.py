"""Whichever way a block ends, PyTorch is afterwards as it was before."""

import gc
import itertools
import math
import random
import signal
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from anygemm.torch import reproducible
from tests.support.torch_helpers import digest, everywhere, seeded, torch


def state():
    return (
        torch.is_grad_enabled(),
        torch._C._dispatch_tls_local_exclude_set(),
        torch._C._len_torch_dispatch_stack(),
        torch.utils._python_dispatch.is_in_torch_dispatch_mode(),
    )


def held(**options):
    """A generator that is inside a block."""

    def hold():
        with reproducible(**options):
            yield

    generator = hold()
    next(generator)
    return generator


def counted(function, **options):
    """The function compiled, and a list that gains an item whenever its graph runs."""
    runs = []

    def backend(graph, _):
        return lambda *given: runs.append(1) or graph(*given)

    torch.compiler.reset()
    return torch.compile(function, backend=backend, **options), runs


def test_leaving_restores_everything():
    x = torch.ones(2, 2, requires_grad=True)

    def fail():
        with reproducible(), torch.inference_mode():
            assert (x @ x).dtype == torch.float32
            x.igamma(x)

    with torch.autocast("cpu"):
        with pytest.raises(NotImplementedError):
            fail()
        assert (x @ x).dtype == torch.bfloat16
    x.cumsum(0).exp().sum().backward()
    assert x.grad[1, 0] == pytest.approx(math.e**2)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
def test_an_interrupt_at_any_moment_restores_everything():
    def work():
        with reproducible():
            torch.einsum("ij->ji", x)

    def interrupt(delay):
        signal.setitimer(signal.ITIMER_REAL, delay)
        work()
        for _ in range(5000):
            time.sleep(1e-3)
        pytest.fail("the interrupt was lost")

    x, before, rng = torch.ones(2, 2), state(), random.Random(0)
    compiled, runs = counted(lambda x: x + 1)
    seconds = min(timeit.repeat(work, number=1, repeat=20))
    gc.collect()  # The finalisers of other tests' garbage would swallow an interrupt.
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(3000):
            with suppress(KeyboardInterrupt):
                interrupt(rng.uniform(1e-6, 2 * seconds))
            assert state() == before
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    compiled(x)
    assert runs


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_generators_end_in_any_order(order):
    x, before = torch.ones(2, requires_grad=True), state()
    blocks = [held() for _ in order]
    for at in order:
        assert not (x * 2).requires_grad
        with pytest.raises(NotImplementedError):
            x.igamma(x)
        blocks[at].close()
    assert state() == before
    assert x.igamma(x).requires_grad


def test_a_block_that_has_ended_no_longer_refuses():
    first, second = held(), held(strict=False)
    first.close()
    with pytest.warns(RuntimeWarning, match="igamma"):
        torch.ones(2).igamma(torch.ones(2))
    second.close()


@everywhere
@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_compiled_function_follows_the_block_and_is_compiled_outside_it(fullgraph, place):
    x = seeded((9, 70), 1, place)
    compiled, runs = counted(lambda x: (x @ x.T).softmax(-1), fullgraph=fullgraph)
    for turn in range(2):
        with reproducible():
            assert digest(compiled(x)) == digest((x @ x.T).softmax(-1))
        assert len(runs) == turn
        compiled(x)
        assert len(runs) == turn + 1


def test_a_block_can_stand_inside_a_compiled_function():
    def function(x):
        with reproducible():
            return (x @ x.T).softmax(-1)

    x, before = seeded((9, 70), 1), state()
    assert digest(counted(function)[0](x)) == digest(function(x))
    assert state() == before


def test_blocks_that_overlap_on_two_threads_leave_compiling_on():
    x, before = torch.ones(2), state()
    compiled, runs = counted(lambda x: x + 1)
    with ThreadPoolExecutor(1) as other:
        first, second = held(), other.submit(held).result()
        first.close()
        compiled(x)
        other.submit(compiled, x).result()
        assert len(runs) == 1
        other.submit(second.close).result()
    assert state() == before
    compiled(x)
    assert len(runs) == 2


def test_a_block_that_ends_on_another_thread_says_so_and_leaves_that_thread_alone():
    before = state()
    with ThreadPoolExecutor(1) as other:
        block = other.submit(held).result()
        with pytest.raises(RuntimeError, match="thread where it began"):
            block.close()
    assert state() == before
