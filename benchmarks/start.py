"""Times the import and the first product of a new process, on the device that is named.

python benchmarks/start.py webgpu
"""

import importlib
import sys
import time

import numpy as np

a = np.ones((1024, 1024), np.float32)
start = time.perf_counter()
ag = importlib.import_module("anygemm")
imported = time.perf_counter()
device = ag.asarray(a[0], device=sys.argv[1]).device
opened = time.perf_counter()
if ag.matmul(a, a, device=device)[-1, -1] != 1024:
    raise SystemExit("the result is wrong")
done = time.perf_counter()
print(
    f"{device.id} ({device.name}): import {imported - start:.2f} s, first product "
    f"{done - imported:.2f} s, of which {opened - imported:.2f} s to load and start the driver"
)
