"""Times calls on CUDA from a graph, so that the host's time does not count."""

import statistics

import torch


def microseconds(calls):
    """The median time for one of the functions, whose kernels must have run before."""
    graph, times = torch.cuda.CUDAGraph(), []
    torch.cuda.synchronize()
    # `torch.cuda.graph` would first collect garbage, which takes longer than all the rest.
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        _kept = [call() for call in calls]  # So that no two results share memory.
        graph.capture_end()
    for _ in range(9):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) * 1000 / len(calls))
    return statistics.median(times)
