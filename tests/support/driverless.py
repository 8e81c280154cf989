"""A CUDA device on a driver that only keeps a record, for tests of the host's side."""

import ctypes
import itertools
from collections import defaultdict

from anygemm.backends.cuda import graphs, source
from anygemm.backends.cuda.device import Cuda
from anygemm.backends.cuda.driver import Card, cu

_SILENT = """cuDevicePrimaryCtxRetain cuEventQuery cuEventSynchronize
cuStreamSynchronize cuStreamQuery cuMemPoolCreate cuMemPoolTrimTo cuMemFreeAsync
cuCtxSynchronize"""


class Driver:
    def __init__(self, monkeypatch):
        #: The contexts that are pushed.
        self.contexts = []
        #: For each launch, its stream and its parameters' bytes.
        self.launches = []
        #: By stream or event, the numbers of the launches that it comes after.
        self.follows = defaultdict(set)
        addresses = itertools.count(1 << 40, 1 << 30)
        functions = dict.fromkeys(_SILENT.split(), lambda *_: (0, 1)) | {
            "cuDriverGetVersion": lambda: (0, 13000),
            "cuEventCreate": lambda _: (0, object()),
            "cuMemGetInfo": lambda: (0, 1 << 34, 1 << 34),
            "cuMemAllocFromPoolAsync": lambda *_: (0, next(addresses)),
            "cuCtxPushCurrent": lambda context: (self.contexts.append(context) or 0,),
            "cuCtxPopCurrent": lambda: (0, self.contexts.pop()),
            "cuStreamIsCapturing": lambda _: (0, graphs.NOT_CAPTURING),
            "cuEventRecord": self._record,
            "cuStreamWaitEvent": self._wait,
            "cuLaunchKernel": self._launch,
        }
        for name, function in functions.items():
            monkeypatch.setattr(cu, name, function)
        parameters, self._sizes = source.parameters, {}
        self.backend = Cuda(Card(0, 0, "a card", 80, 108, 163 << 10, 1 << 34, 1500.0), 0)
        monkeypatch.setattr(self.backend, "compile", lambda kernel: kernel)

        def measured(launch):
            encoded = parameters(launch)
            self._sizes[launch.kernel] = len(encoded[0])
            return encoded

        monkeypatch.setattr(source, "parameters", measured)

    def _record(self, event, stream):
        self.follows[event] = set(self.follows[int(stream)])
        return (0,)

    def _wait(self, stream, event, _):
        self.follows[int(stream)] |= self.follows[event]
        return (0,)

    def _launch(self, kernel, *rest):
        *_, stream, arguments, _ = rest
        assert self.contexts
        first = ctypes.c_void_p.from_address(arguments).value
        self.follows[int(stream)].add(len(self.launches))
        self.launches.append((int(stream), ctypes.string_at(first, self._sizes[kernel])))
        return (0,)
