"""From steps to the dispatches that wait in a batch, each bound to its buffers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ..gpu.pool import Buffer
from ..gpu.session import Context
from ..gpu.unshielded import Queue
from .batches import Batches
from .pacing import Pace
from .steps import Step

#: The most bindings that a cache keeps.
MOST_BOUND = 2048


class Dispatcher(ABC):
    """One open device's. A subclass binds, and its queue records what was bound."""

    def __init__(self, queue: Batches, pace: Pace) -> None:
        self._queue, self._pace = queue, pace
        #: By a repeated product and its buffers, all its dispatches.
        self._products: dict[tuple[Any, ...], list[Any]] = {}

    @abstractmethod
    def bind(self, step: Step, parameters: bytes, grid: tuple[int, int], raws: list[Any]) -> Any:
        """A dispatch as the queue records it."""

    def unbind(self) -> None:
        """Drop every reference to a buffer."""
        self._products.clear()

    def launch(self, step: Step, buffers: Mapping[str, Buffer]) -> None:
        queue, pace, work = self._queue, self._pace, step.launch.work
        raws = [buffers[name].raw for name in step.names]
        finish = partial(queue.submit, 0) if queue.may_wait else None
        brief = pace.is_brief(work, step.may_skip)
        parts = [(step.parameters, step.grid, work)] if brief else step.slices(pace, finish)
        for parameters, grid, share in parts:
            if queue.add([self.bind(step, parameters, grid, raws)], share, pace.allowance):
                queue.send_batch(pace.allowance)

    def unshielded(self, steps: Sequence[Step], session: Context) -> Queue:
        """For a product that is brief, it only adds to the batch, in one step."""
        queue, pace, products, product = self._queue, self._pace, self._products, object()
        names = {name for step in steps for name in step.names}
        work = sum(step.launch.work for step in steps)
        timed = max((step.launch.work for step in steps if not step.may_skip), default=0)

        def bind(buffers: Mapping[str, Buffer]) -> list[Any]:
            return [
                self.bind(step, step.parameters, step.grid, [buffers[x].raw for x in step.names])
                for step in steps
            ]

        def attempt(buffers: Mapping[str, Buffer]) -> bool:
            if work > pace.allowance or not pace.is_brief(timed):
                return False
            key = (product, *[buffers[name].raw for name in names])
            if (dispatches := products.get(key)) is None:
                with session:
                    if len(products) >= MOST_BOUND:
                        products.clear()
                    dispatches = products[key] = bind(buffers)
            if queue.add(dispatches, work, pace.allowance):
                with session:
                    queue.send_batch(pace.allowance)
            return True

        return attempt
