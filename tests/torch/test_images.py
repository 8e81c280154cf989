"""Pooling, resizing, padding, sampling and the norms over channels, forward and backward."""

import copy
from functools import partial

import pytest

from anygemm.torch import reproducible, windows
from tests.support.torch_helpers import torch
from tests.support.torch_images import DEVICES, close, last, normal, same

aten, F, nn = torch.ops.aten, torch.nn.functional, torch.nn
LINE, IMAGE, VOLUME = (2, 3, 23), (2, 4, 11, 14), (2, 2, 5, 6, 7)
CASES = {}


def case(name, run, *shapes, tolerance=2e-6, **options):
    words = " ".join(f"{key}={value}" for key, value in options.items())
    CASES[f"{name} {shapes[0]} {words}"] = partial(run, **options), shapes, tolerance


for dims, shape in enumerate([LINE, IMAGE, VOLUME], 1):
    for kind, more in [
        ("max", {"dilation": 2}),
        ("avg", {"count_include_pad": False}),
        ("avg", {}),
    ]:
        pool = getattr(F, f"{kind}_pool{dims}d")
        case(kind, pool, shape, kernel_size=3, stride=2, padding=1, ceil_mode=True, **more)
    case("avg", pool, shape, kernel_size=2, stride=3)
    case("avg", pool, shape, kernel_size=4, stride=1, padding=2)
    for kind in "max", "avg":
        pool = getattr(F, f"adaptive_{kind}_pool{dims}d")
        case(f"adaptive {kind}", pool, shape, output_size=(4, 9, 3)[:dims])
    for mode in "nearest", "nearest-exact", ("linear", "bilinear", "trilinear")[dims - 1]:
        case("resize", F.interpolate, shape, size=(17, 4, 7)[:dims], mode=mode)
    case("resize", F.interpolate, shape, scale_factor=1.7, mode=mode, align_corners=True)
    for mode in "reflect", "replicate":
        case("pad", F.pad, shape, pad=(3, 1, -1, 2, 0, 4)[: 2 * dims], mode=mode)
    case("group", lambda x, w, b: F.group_norm(x, len(w) // 2, w, b), shape, *[shape[1:2]] * 2)
    case("instance", lambda x, w: F.instance_norm(x, weight=w), shape, shape[1:2])
for mode, antialias in [("bicubic", False), ("bicubic", True), ("bilinear", True)]:
    resize = partial(case, "resize", F.interpolate, IMAGE, mode=mode, antialias=antialias)
    resize(size=(4, 31))
    resize(size=(11, 1), align_corners=True)
    resize(scale_factor=(2.3, 0.6))
for mode in "bilinear", "nearest", "bicubic":
    for at, padding_mode in enumerate(["zeros", "border", "reflection", "reflection"]):
        sample = partial(case, "sample", F.grid_sample, mode=mode, padding_mode=padding_mode)
        sample(IMAGE, (2, 5, 6, 2), align_corners=at % 2 == 0, tolerance=1e-5)
        if mode != "bicubic":
            sample(VOLUME, (2, 3, 4, 2, 3), align_corners=at % 2 == 1, tolerance=1e-5)
case("affine", F.affine_grid, (2, 2, 3), size=IMAGE, align_corners=False)
case("avg", F.avg_pool2d, IMAGE, kernel_size=(2, 3), divisor_override=5)
case("unpool", lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2), IMAGE)
case("unfold", F.unfold, IMAGE, kernel_size=(3, 2), padding=1, stride=2, dilation=(1, 2))
case("fold", F.fold, (2, 12, 30), output_size=(6, 7), kernel_size=2)
case("windows", lambda x: x.unfold(2, 4, 3) * 2, IMAGE)
case("long avg", F.avg_pool1d, (1, 2, 30000), kernel_size=500, stride=100)
case("long adaptive", F.adaptive_avg_pool2d, (1, 2, 3, 30001), output_size=(2, 7))
case("long", F.interpolate, (1, 1, 30001), scale_factor=4, mode="linear")
case("long group", F.group_norm, (2, 2, 100001), num_groups=1)
ALONE = list(CASES)
for shape in (7, 3), LINE, IMAGE, VOLUME, (300, 2, 500):
    train = partial(F.batch_norm, running_mean=None, running_var=None, training=True)
    case("batch", lambda x, w, b, run=train: run(x, weight=w, bias=b), shape, *[shape[1:2]] * 2)
case("batch given", lambda x, w: F.batch_norm(x, w.detach(), w.detach().abs(), w), IMAGE, (4,))


def both_ways(run, inputs, change=lambda x: x):
    """The result, and the gradient of each input."""
    inputs = [change(x).detach().requires_grad_() for x in inputs]
    y = run(*inputs)
    return y.detach(), *torch.autograd.grad(y, inputs, change(normal(9, *y.shape)))


@pytest.mark.parametrize("name", CASES)
def test_an_op_and_its_gradients_are_right_and_keep_their_bits(name, monkeypatch):
    run, shapes, tolerance = CASES[name]
    inputs = [normal(seed, *shape) for seed, shape in enumerate(shapes)]
    truths = both_ways(run, inputs, lambda x: x.double())
    with reproducible(grad=True):
        results = both_ways(run, inputs)
        for result, truth in zip(results, truths, strict=True):
            assert close(result, truth, tolerance)
        for device in DEVICES:
            for form in [last] if device == "cpu" else [last, torch.clone]:
                again = both_ways(run, inputs, lambda x, to=device, form=form: form(x.to(to)))
                assert all(map(same, again, results))
        if name in ALONE and not name.startswith("affine"):
            assert same(run(*(x[-1:] if x.ndim > 1 else x for x in inputs)), results[0][-1:])
        if name.startswith(("resize", "sample")):
            monkeypatch.setitem(windows.WORKSPACE, "cpu", 200)
            assert all(map(same, both_ways(run, inputs), results))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("form", [torch.clone, last])
@pytest.mark.parametrize("dims", [1, 2, 3])
def test_the_first_largest_of_a_window_wins_or_else_its_last_nan(dims, form, device):
    nan, inf = torch.nan, torch.inf
    rows = [[1, 2, 2, 0], [-0.0, 0, -1, 0], [nan, 5, nan, 1], [-inf] * 4, [0, -0.0, -0.0, -1]]
    x = torch.tensor(rows).view(1, 1, *[1] * (dims - 1), 20).repeat(2, 3, *[1] * dims)
    expected = torch.tensor([1, 4, 10, 12, 16])
    with reproducible():
        given, ones = form(x.to(device)), [1] * (dims - 1)
        fixed = getattr(F, f"max_pool{dims}d")(given, [*ones, 4], return_indices=True)
        adaptive = getattr(F, f"adaptive_max_pool{dims}d")(given, [*ones, 5], return_indices=True)
        plain = getattr(F, f"max_pool{dims}d")(given, [*ones, 4])
    for values, indices in fixed, adaptive, (plain, fixed[1]):
        assert (indices.cpu() == expected).all()
        assert same(values, x[..., expected])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dims", [2, 3])
def test_fractional_pooling_places_its_windows_alike(dims, device):
    x, samples = normal(0, 3, 5, *[19] * dims), normal(1, 3, 5, dims).sigmoid()
    pool = partial(getattr(F, f"fractional_max_pool{dims}d"), kernel_size=3, output_size=7)
    expected = both_ways(partial(pool, _random_samples=samples), [x])
    with reproducible(grad=True):
        found = both_ways(
            partial(pool, _random_samples=samples.to(device)), [x], lambda z: z.to(device)
        )
    assert same(found[0], expected[0])
    assert close(found[1], expected[1])


def test_of_values_that_are_unpooled_to_one_place_the_last_wins():
    x, indices = torch.tensor([[[1.0, 2, 3, 4]]]), torch.tensor([[[5, 0, 5, 2]]])
    for device in DEVICES:
        with reproducible():
            y = F.max_unpool1d(x.to(device), indices.to(device), 2)
        assert y.flatten().tolist() == [2, 0, 4, 0, 0, 3, 0, 0]


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_picks_what_pytorch_picks_on_long_axes(mode):
    x = torch.arange(70001.0)[None, None]
    for options in {"size": 33333}, {"size": 99991}, {"scale_factor": 1.3}, {"scale_factor": 0.7}:
        with reproducible():
            y = F.interpolate(x, mode=mode, **options)
        assert same(y, F.interpolate(x, mode=mode, **options))


def test_a_nan_reaches_only_the_outputs_that_weigh_it():
    x = normal(0, 1, 1, 9, 9)
    x[..., 0, 0] = torch.nan
    with reproducible():
        resized = F.interpolate(x, size=4, mode="bicubic", antialias=True)
        pooled = F.adaptive_avg_pool2d(x, 4)
    assert resized.isnan().sum() == 4
    assert pooled.isnan().sum() == 1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", [nn.BatchNorm2d, nn.InstanceNorm2d])
def test_running_statistics_follow_pytorchs(kind, device):
    layer = kind(4, affine=True, track_running_stats=True)
    truth, x = copy.deepcopy(layer).double(), normal(0, *IMAGE) * 3 + 100
    layer.to(device)
    for training in True, True, False:
        with reproducible():
            y = layer.train(training)(x.to(device))
        assert close(y, truth.train(training)(x.double()))
        assert all(map(close, layer.buffers(), truth.buffers()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bits_are_computed_in_float32_and_rounded_once(dtype):
    x = normal(0, *IMAGE).to(dtype)
    with reproducible():
        for run in (
            partial(F.avg_pool2d, kernel_size=3),
            partial(F.interpolate, size=9, mode="bicubic"),
            partial(F.group_norm, num_groups=2),
        ):
            assert same(run(x), run(x.float()).to(dtype))


def test_a_batch_may_be_empty_or_absent():
    x = normal(0, *IMAGE)
    with reproducible():
        for run in (
            partial(F.avg_pool2d, kernel_size=3),
            partial(F.max_pool2d, kernel_size=3),
            partial(F.adaptive_avg_pool2d, output_size=3),
        ):
            assert same(run(x[0]), run(x)[0])
            assert same(run(x[:0]), run(x)[:0])
        assert F.interpolate(x[:0], size=3, mode="bilinear").shape == (0, 4, 3, 3)
        assert F.group_norm(x[:0], 2).shape == nn.BatchNorm2d(4)(x[:0]).shape == x[:0].shape


def test_bad_arguments_are_named():
    x = normal(0, *IMAGE)
    with reproducible():
        for message, call in {
            "too small": lambda: F.avg_pool2d(x, 20),
            "greater than 0": lambda: F.interpolate(x, size=(0, 3)),
            "4 channels got 14": lambda: F.batch_norm(x, x[0, 0, 0], x[0, 0, 0]),
            "running_mean": lambda: F.batch_norm(x, None, None),
            "cannot sample": lambda: F.grid_sample(x, x, align_corners=True),
            "needs 120 values": lambda: F.fold(x[0, :, 0], (6, 7), 2),
        }.items():
            with pytest.raises(RuntimeError, match=message):
                call()
