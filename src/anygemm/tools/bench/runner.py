"""Runs the benchmark: chooses the peer and the sizes, and times each product."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec

from ... import __version__, api
from ...array import Array
from ...backends.gpu.device import Gpu
from ...backends.gpu.family import Config
from ...core import dtypes
from ...core.backend import Backend
from ...core.modes import MODES
from ...core.quantised import ENCODINGS
from ...runtime import arguments, discovery
from . import drawing, figures, quantised, report, suite
from .check import Sample
from .peer import NumPy, Peer
from .report import Report, Row, Timing
from .subject import CLASSIC, Subject
from .suite import Case
from .timing import BRIEF, THOROUGH, Effort

#: One pass over the suite may take the device this long. Each product gets an equal share.
_PASS_SECONDS = 4.0
#: The longest that a random product may take.
_RANDOM_SECONDS = 0.02
#: Beside a GPU peer, NumPy is timed up to this much arithmetic and this many bytes.
_NUMPY_FLOPS, _NUMPY_BYTES = 5e9, 32 << 20


def run(
    shapes: Sequence[tuple[int, ...]] = (),
    *,
    device: str | None = None,
    dtype: str | None = None,
    mode: str = "fast",
    layout: str | None = None,
    classic: bool = False,
    random: int = 0,
    seed: int = 0,
    formats: Sequence[str] = (),
    progress: Callable[[int, int, str], None] = lambda done, total, text: None,
) -> Report:
    """Time the given ([batch,] m, k, n) at full size, or `random` shapes, or else the suite.

    With `formats`, b is quantised in each of them in turn, and the suite is that of such weights.
    """
    arguments.check_mode(mode)
    dtype = MODES[mode].usual_dtype if dtype is None else dtypes.parse(dtype, "dtype")
    if layout not in (None, *suite.LAYOUTS):
        raise ValueError(f"layout must be one of {', '.join(suite.LAYOUTS)}, not {layout!r}")
    arguments.check_mode(mode, [("dtype", dtype)])
    formats = [_format(name, mode, shapes) for name in formats]
    backend = discovery.choose(device, None, discovery.Needs((dtype,)))
    configs = _classic(backend, mode) if classic else {}
    effort = BRIEF if random else THOROUGH
    subject = Subject(backend, mode, effort)
    numpy = NumPy(subject.cold, effort)
    peer = _gpu_peer(backend, subject.cold, effort) or numpy
    # A mode that promises bits is measured against float32, unless tensor cores give them.
    native = mode == "tensor" and backend.is_native(dtype)
    peer_dtype = peer.dtype_for(dtype if mode == "fast" or native else "float32")

    if random:
        cases = drawing.draw(random, seed, dtype, partial(subject.fits, seconds=_RANDOM_SECONDS))
        cases = [case._replace(layout=layout or case.layout) for case in cases]
        subject.compile(cases)
    elif formats:
        cases = [Case.of(shape, "NT", dtype) for shape in shapes] or _weight_suite(subject, dtype)
        cases = [
            case._replace(name=f"{name}, {case.name}", format=name)
            for name in formats
            for case in cases
        ]
    else:
        cases = [Case.of(shape, layout or "NN", dtype) for shape in shapes]
        cases = cases or _suite(subject, peer, layout, dtype)
    extras = figures.ALL if mode == "fast" and not (shapes or random or formats) else ()
    total = len(cases) + len(extras)
    rows, found = [], []
    for case in cases:
        square = case.m == case.k == case.n and (case.batch, case.layout) == (1, "NN")
        forced = configs if shapes or random or square else {}
        rows.append(_row(case, subject, peer, peer_dtype, numpy, forced))
        progress(len(rows), total, _news(case.name, rows[-1]["ratio"]))
    for extra in extras:
        found.append(extra(subject, peer))
        progress(len(rows) + len(found), total, _news(found[-1]["name"], found[-1]["ratio"]))

    return Report(
        version=__version__,
        device=backend.id,
        device_name=backend.name,
        driver=backend.driver,
        mode=mode,
        dtype=dtype,
        peer=peer.name,
        peer_detail=peer.detail,
        peer_dtype=peer_dtype,
        cold_cache=subject.cold,
        seed=seed if random else None,
        rows=rows,
        figures=found,
        summary=report.summarise(rows),
        wrong=report.wrong(rows, found),
    )


def _classic(backend: Backend, mode: str) -> dict[str, Config]:
    if not isinstance(backend, Gpu):
        raise ValueError(f"the classic kernels are for GPUs, but the device is {backend.id}")
    if mode != "fast":
        raise ValueError(f"the classic kernels are timed in fast mode, not in {mode}")
    return CLASSIC


def _format(given: str, mode: str, shapes: Sequence[tuple[int, ...]]) -> str:
    if (name := given.lower()) not in ENCODINGS:
        raise ValueError(f"format must be one of {', '.join(ENCODINGS)}, not {given!r}")
    if not MODES[mode].quantised:
        raise ValueError(f'{mode} mode takes no quantised weight; use mode="exact"')
    depth = ENCODINGS[name].depth
    for case in (Case.of(shape, "NT", "float32") for shape in shapes):
        if case.batch > 1 or case.k % depth:
            raise ValueError(
                f"a {name} weight is one matrix whose K is a multiple of {depth}, "
                f"but the shape is {case.name}"
            )
    return name


def _gpu_peer(backend: Backend, cold: bool, effort: Effort) -> Peer | None:
    if not (backend.accelerated and find_spec("torch")):
        return None
    from . import cublas

    return cublas.find(backend.name, cold, effort)


def _suite(subject: Subject, peer: Peer, layout: str | None, dtype: str) -> list[Case]:
    if subject.mode in ("fixed", "tensor") and subject.backend.accelerated:
        cases = list(suite.standard().values())
    elif subject.mode != "fast":
        cases = suite.reproducible(subject.backend.accelerated)
    else:
        named = suite.standard()
        cases = list(named.values())
        if peer.on_gpu and dtypes.ITEMSIZE[dtype] == 2:
            cases.append(named["GPT-2 MLP"]._replace(name="GPT-2 MLP, bias, gelu", gelu=True))
    fits = partial(subject.fits, seconds=_PASS_SECONDS / len(cases))
    # Several shapes may shrink to one, which should count once.
    distinct: dict[Case, Case] = {}
    for case in cases:
        fitted = case._replace(dtype=dtype, layout=layout or case.layout).shrink(fits)
        distinct.setdefault(fitted._replace(name="", scaled=False), fitted)
    return list(distinct.values())


def _weight_suite(subject: Subject, dtype: str) -> list[Case]:
    """The rows stay as they are, and the weight shrinks, to whole blocks of every format."""
    cases, depth = suite.quantised(dtype), max(it.depth for it in ENCODINGS.values())
    seconds = _PASS_SECONDS / len(cases)

    def fitted(case: Case) -> Case:
        while not subject.fits(case, seconds) and case.n > 32:
            case = case._replace(k=max(case.k // 2, depth), n=case.n // 2, scaled=True)
        return case

    return list(map(fitted, cases))


def _row(
    case: Case,
    subject: Subject,
    peer: Peer,
    peer_dtype: str,
    numpy: NumPy,
    configs: dict[str, Config],
) -> Row:
    def with_packed(b: object, mode: str) -> Timing:
        weight = api.pack(b, mode=mode, device=subject.device)
        return subject.time(case, operands._replace(b=weight), sample)

    operands = subject.operands(case)
    sample = Sample(case, operands, Array.numpy)
    packed, own, thorough = None, {}, subject.effort is not BRIEF
    if case.format:
        blocks = quantised.seeded(case.format, case.k, case.n).whole()
        ours = with_packed(blocks, subject.mode)
        own["expanded"] = with_packed(operands.b, subject.mode)
        if subject.mode != "fast":
            own["fast"] = with_packed(blocks, "fast")
    else:
        ours = subject.time(case, operands, sample)
        if thorough and case.batch == 1 and not case.gemv:
            packed = with_packed(operands.b, subject.mode)
    classic = {name: subject.time(case, operands, sample, it) for name, it in configs.items()}

    if case.softmax:
        # Subnormals slow a CPU's BLAS many times over, which would flatter us.
        case = case._replace(softmax=False)
        operands = subject.operands(case)
        sample = Sample(case, operands, Array.numpy)
    theirs = peer.time(case, operands, sample, peer_dtype)
    host = None
    quick = case.flops <= _NUMPY_FLOPS and case.nbytes <= _NUMPY_BYTES and not case.gelu
    if thorough and peer is not numpy and quick and not case.format:
        host = numpy.time(case, operands, sample, numpy.dtype_for(peer_dtype))
    for side in subject, peer, numpy:
        side.loops.run()

    return Row(
        name=case.name, batch=case.batch, m=case.m, k=case.k, n=case.n, layout=case.layout,
        scaled=case.scaled, format=case.format, flops=case.flops, bytes=case.nbytes,
        ours=ours, packed=packed, peer=theirs, numpy=host, classic=classic, own=own,
        ratio=report.ratio(ours, theirs), packed_ratio=report.ratio(packed, theirs),
        loop_ratio=report.loop_ratio(ours, theirs),
    )  # fmt: skip


def _news(name: str, ratio: float | None) -> str:
    return f"{name}: {'wrong' if ratio is None else f'ratio {ratio:.3g}'}"
