"""The allowance keeps ahead of the launches, by a simulated clock."""

from itertools import count

from anygemm.backends.wgsl import pacing


def test_timing_a_launch_once_makes_room_for_one_32_times_as_long(monkeypatch):
    monkeypatch.setattr(pacing.time, "perf_counter", count(step=1e-4).__next__)
    pace, work = pacing.Pace(True), 10**9
    assert pace.is_brief(work, may_skip=True)
    assert not pace.is_brief(work)
    assert not pace.is_brief(32 * work, may_skip=True)
    assert list(pace.slices(64, work, 65535, lambda: None)) == [(0, 64)]
    assert pace.is_brief(work)
    assert pace.is_brief(32 * work, may_skip=True)
