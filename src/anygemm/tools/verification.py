"""Checks a device's kernels on the packaged vectors and on seeded products.

A driver takes far longer to compile a kernel than to run it, and each type, layout and epilogue is
a kernel of its own. So the quick check gives every config one product, the first of each family
the hard cases, and only the automatic choice the vectors with a whole epilogue or a 16-bit result.
"""

import itertools
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from .. import api
from ..backends.gpu import tables
from ..backends.gpu.device import Gpu
from ..backends.gpu.family import Config
from ..backends.gpu.mode import Choice
from ..core import dlpack, dtypes, host
from ..core.backend import Backend, CannotTake
from ..core.layout import Layout, round_up
from ..core.modes import MODES
from ..core.problem import Numerics, describe
from ..device import Device
from ..runtime import arguments, dispatch
from ..runtime.search import ranked
from ..spec import search as searches
from ..spec import vectors
from ..spec.vectors import Vector
from . import array_vectors, truth

#: What is in an output beforehand. Else a skipped launch could find the answer left in the pool.
_STALE = 77
#: The names, among the families of kernels, of the vectors of `search` and of `Array`.
SEARCH, ARRAYS = "search", "arrays"
#: Of a and b: N lies by rows, T by columns, and V is `gemv`'s vector.
_LAYOUTS = ("NN", "NT", "NV", "TV", "TN", "TT")


@dataclass(frozen=True)
class Seeded:
    """A product with a ragged second tile each way, and whole trips of the main loop and a part."""

    mode: str
    config: Config | None
    type: str
    layout: str
    #: A stack, with sizes that allow no vectors, a whole epilogue, and K in parts if it may be.
    awkward: bool

    def __str__(self) -> str:
        sizes = "x".join(map(str, self.a.shape + self.shape[1:][-1:]))
        epilogue = ", with an epilogue" * self.awkward
        return f"{self.mode} {self.operation}: {self.type} {self.layout} {sizes}{epilogue}"

    @property
    def operation(self) -> str:
        return "gemv" if "V" in self.layout else "matmul"

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(dtypes.NUMPY[self.type])

    @cached_property
    def shape(self) -> tuple[int, ...]:
        rows, cols = self.config.tile if self.config else (32, 32)
        m, n = rows + max(rows // 2, 2) + 1, round_up(cols + 1, 8) + self.awkward
        return (m,) if self.operation == "gemv" else (*[2] * self.awkward, m, n)

    @cached_property
    def a(self) -> np.ndarray:
        k = round_up(2 * (self.config.step if self.config else 32), 8) + 40 + self.awkward
        lines = self.shape if self.operation == "gemv" else self.shape[:-1]
        return self._values((*lines, k), 1, self.layout[0])

    @cached_property
    def b(self) -> np.ndarray:
        k, n = self.a.shape[-1], self.shape[-1]
        shape = (k,) if self.operation == "gemv" else (*self.shape[:-2], k, n)
        return self._values(shape, 2, self.layout[1])

    @property
    def keywords(self) -> dict[str, Any]:
        if not self.awkward:
            return {}
        terms = {"c": self._values(self.shape, 3), "bias": self._values(self.shape[-1:], 4)}
        activation = "relu6" if MODES[self.mode].reproducible else "gelu"
        return {"alpha": 0.25, "beta": -2.0, "activation": activation, **terms}

    @property
    def fitness(self) -> tuple[bool, bool]:
        """Whether the config takes it, and whether the device would think of the config for it."""
        if self.config is None:
            return True, True
        a, b = (host.flatten(x)[1] for x in (self.a, self.b))
        numerics = Numerics(self.mode, gemv=self.operation == "gemv")
        problem = describe(a, b, Layout.dense(self.type, self.shape), None, None, numerics, False)
        return self.config.takes(problem), self.config.suits(problem)

    def matches(self, result: np.ndarray) -> bool:
        return _truth(self).matches(result)

    def _values(self, shape: tuple[int, ...], seed: int, letter: str = "N") -> np.ndarray:
        values = np.random.default_rng(seed).uniform(-1, 1, shape).astype(self.dtype)
        return np.ascontiguousarray(values.mT).mT if letter == "T" else values


class Check(NamedTuple):
    case: Vector | Seeded
    config: Config | None
    forcing: Callable[[], AbstractContextManager[None]]


@dataclass
class Outcome:
    #: How many cases came out right, and the names of those that did not.
    right: int = 0
    wrong: list[str] = field(default_factory=list)
    #: The first exception.
    error: str | None = None
    #: The configs that were forced, and took at least one case.
    configs: list[str] = field(default_factory=list)
    #: For each wrong case or exception, the launches and what went wrong.
    failures: list[dict[str, Any]] = field(default_factory=list)


def families(backend: Backend) -> list[tuple[str, str]]:
    """Each mode with each of its families, and the reproducible ones with SEARCH and ARRAYS."""
    kernels = [
        (mode, name)
        for mode in MODES
        for name in dict.fromkeys(
            [*backend.families(mode), *(config.family for config in configs(backend, mode))]
        )
    ]
    searching = [(mode, SEARCH) for mode in MODES if MODES[mode].reproducible]
    return [*kernels, *searching, ("exact", ARRAYS)]


def configs(backend: Backend, mode: str) -> list[Config]:
    """All that the device could be given: by its model of speed, or by a table of tuned choices."""
    if not isinstance(backend, Gpu):
        return []
    entries = [it for _, table in tables.find(backend.table_key) for it in table]
    tuned = [backend.tuned.config(entry) for entry in entries if entry.work.mode == mode]
    usable = [config for config in tuned if config and config.fits(backend.limits)]
    return list(dict.fromkeys(backend.configs(mode) + usable))


def checks(backend: Backend, mode: str, family: str, everything: bool) -> Iterator[Check]:
    types = [it for it in MODES[mode].dtypes if it in backend.dtypes]
    types.sort(key=lambda name: name != "float32")
    members: list[Config | None] = [it for it in configs(backend, mode) if it.family == family]
    for place, config in enumerate(members or [None]):
        kinds = itertools.product(types, _LAYOUTS, (False, True))
        seeded = [it for kind in kinds if (it := Seeded(mode, config, *kind)).fitness[0]]
        packaged = [vector for vector in vectors.load() if vector.mode == mode]
        if not everything:
            packaged = [it for it in packaged if not place and _is_quick(it, backend, config)]
            if isinstance(backend, Gpu):
                seeded = _few(seeded, not place and not packaged) if config or not packaged else []
        cases: list[Vector | Seeded] = [*seeded, *packaged]
        for case in cases:
            if config is None:
                yield Check(case, None, backend.families(mode)[family])
            else:
                assert isinstance(backend, Gpu)
                splits = 3 if isinstance(case, Seeded) and case.awkward else 1
                yield Check(case, config, partial(backend.force, Choice(config, splits)))


def _few(cases: list[Seeded], first: bool) -> list[Seeded]:
    """The likeliest use of a config, and for the first of a family the one least like that."""
    return [max(cases, key=lambda case: case.fitness), *cases[-1:] * first] if cases else []


def _is_quick(vector: Vector, backend: Backend, config: Config | None) -> bool:
    if vector.long or not isinstance(backend, Gpu):
        return not vector.long
    # alpha is only a parameter, while the other keywords each make another kernel.
    extras = vector.keywords.keys() - {"alpha", *["out_dtype"] * (vector.dtype == np.float32)}
    if config:
        return not extras
    return vector.operation == "matmul" and ("out_dtype" in extras or {"c", "bias"} <= extras)


def run(backend: Backend, check: Check, outcome: Outcome) -> None:
    """Add a check's verdict to `outcome`, unless its kernel is not for such a product."""
    case = check.case
    fault: dict[str, Any] = {}
    try:
        with check.forcing():
            _try(backend, case, fault)
    except CannotTake:
        return
    except Exception as error:  # The report is for drivers that fail in ways we have not met.
        fault["error"] = f"{type(error).__name__}: {error}"
        outcome.error = outcome.error or fault["error"]
    if not fault and _was_replayed(backend, check):
        message = "the tensor cores fail the probe, so this kernel is not used"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return
    config = check.config and str(check.config)
    if config and config not in outcome.configs:
        outcome.configs.append(config)
    if not fault:
        outcome.right += 1
        return
    outcome.failures.append({"case": str(case), "config": config, **fault})
    if "error" not in fault:
        outcome.wrong.append(str(case))


def torch_device(backend: Backend) -> str | None:
    """PyTorch's name for the device, if a release that we support is installed and can use it."""
    kind, index = backend.dlpack_device or (None, None)
    if (isinstance(backend, Gpu) and kind != dlpack.CUDA) or not find_spec("torch"):
        return None
    import torch

    if torch.__version__ < (2, 11):
        return None
    if not isinstance(backend, Gpu):
        return "cpu"
    return f"cuda:{index}" if torch.cuda.is_available() else None


def run_blocks(device: str, mode: str, outcome: Outcome, show: Callable[[str], None]) -> None:
    """Adds the verdicts on the vectors of `reproducible(mode)`, with the user's own PyTorch."""
    from ..torch import vectors as blocks

    def is_right(topic: str, vector: Any) -> bool:
        return bool(vector.run(device) == blocks.recorded(topic)[str(vector)])

    for topic in blocks.topics():
        show(topic)
        for vector in (it for it in blocks.load(topic) if it.mode == mode):
            _judge(f"{topic}: {vector}", partial(is_right, topic, vector), outcome)


def run_searches(backend: Backend, mode: str, outcome: Outcome) -> None:
    """Adds the verdicts on the vectors of `search`."""

    def is_right(it: searches.Vector) -> bool:
        return it.matches(ranked(*it.operands(), it.k, it.metric, mode, Device(backend))[:2])

    for vector in (it for it in searches.load() if it.mode == mode):
        _judge(str(vector), partial(is_right, vector), outcome)


def run_arrays(backend: Backend, outcome: Outcome) -> None:
    """Adds the verdicts on the operations of an Array, which have no mode."""

    def is_right(name: str) -> bool:
        return array_vectors.digest(name, Device(backend)) == array_vectors.recorded()[name]

    for name in array_vectors.CASES:
        _judge(name, partial(is_right, name), outcome)


def _judge(case: str, is_right: Callable[[], bool], outcome: Outcome) -> None:
    fault: dict[str, Any] = {"case": case, "config": None}
    try:
        if is_right():
            outcome.right += 1
            return
        outcome.wrong.append(case)
    except Exception as error:  # A driver, or a new release of PyTorch, may fail in any way.
        fault["error"] = f"{type(error).__name__}: {error}"
        outcome.error = outcome.error or fault["error"]
    outcome.failures.append(fault)


def _was_replayed(backend: Backend, check: Check) -> bool:
    """Whether the replay ran in the config's place, so that the result says nothing of it."""
    given_up = backend.target.distrusted if isinstance(backend, Gpu) else ()
    return check.case.mode == "tensor" and check.config in given_up


def _try(backend: Backend, case: Vector | Seeded, fault: dict[str, Any]) -> None:
    """Leaves `fault` empty if the result is right."""
    device, gemv = Device(backend), case.operation == "gemv"
    out = api.asarray(np.full(case.shape, _STALE, case.dtype), device=device)
    a, b = case.a, case.b
    if isinstance(case, Vector) and a.size and b.size:
        a, b = _unaligned(a, device), _unaligned(b, device)
    call = arguments.check(a, b, mode=case.mode, out=out, gemv=gemv, **case.keywords)
    fault["launches"] = dispatch.explain(call, out, device).splitlines()
    result = dispatch.product(call, out, device).numpy()
    if case.matches(result):
        fault.clear()
        return
    # The probe may have changed the plan.
    fault["launches"] = dispatch.explain(call, out, device).splitlines()
    right = _truth(case)
    if (at := right.first_wrong(result)) is not None:
        fault |= {
            "index": at,
            "found": _shown(result[at]),
            "expected": _shown(right.values[at]),
            "tolerance": None if right.error is None else float(right.tolerance(case.dtype)[at]),
        }


def _unaligned(x: np.ndarray, device: Device) -> Any:
    """Vectors of every size then share the kernels that have scalar access."""
    padded = np.zeros((*x.shape[:-1], x.shape[-1] + 1), x.dtype)
    padded[..., 1:] = x
    return api.asarray(padded, device=device)[..., 1:]


def _truth(case: Vector | Seeded) -> truth.Truth:
    return truth.of(case.a, case.b, case.mode, **{"out_dtype": case.dtype} | case.keywords)


def _shown(value: np.generic) -> str:
    """As text, since JSON has no NaN, and with the bits, since two NaNs can differ."""
    return f"{float(value)!r} (0x{int(value.view(f'u{value.itemsize}')):0{2 * value.itemsize}x})"
