"""One call of fused attention, with no data. It is to attention what a Problem is to a product."""

from typing import NamedTuple

from .dtypes import FLOATS, ITEMSIZE
from .layout import Layout, Shape

#: The bytes of an element of each kind of mask.
MASK_BYTES = {"bool": 1} | {name: ITEMSIZE[name] for name in FLOATS}


class Strides(NamedTuple):
    """In elements. An axis that is broadcast, or has one entry, has the stride 0."""

    batch: int
    head: int
    row: int
    col: int

    @staticmethod
    def of(x: Layout, shape: Shape) -> "Strides":
        """Those of an operand that is broadcast to a shape of four axes."""
        own = [*[(1, 0)] * (4 - len(x.shape)), *zip(x.shape, x.strides, strict=True)]
        if len(own) > 4 or any(n not in (1, m) for (n, _), m in zip(own, shape, strict=True)):
            raise ValueError(f"attention cannot broadcast {tuple(x.shape)} to {shape}")
        return Strides(*(stride * (n > 1) for n, stride in own))


class Attention(NamedTuple):
    """The result is dense, in the order [batch, queries, heads, width]. It is not empty."""

    dtype: str
    batch: int
    heads: int
    #: So many neighbouring heads of the query share one of key and value.
    group: int
    queries: int
    keys: int
    #: The size of a head in query and key, and in value.
    depth: int
    width: int
    query: Strides
    key: Strides
    value: Strides
    mask: Strides
    mask_dtype: str | None
    is_causal: bool
    #: Positive.
    scale: float
    #: Whether query, key and value all start on multiples of 16 bytes.
    aligned: bool

    @staticmethod
    def of(
        query: Layout,
        key: Layout,
        value: Layout,
        mask: Layout | None,
        is_causal: bool,
        scale: float,
        aligned: bool,
    ) -> "Attention":
        """The operands have four axes. Key and value have as many heads as each other."""
        (batch, heads, queries, depth), (_, shared, keys, _) = query.shape, key.shape
        if not shared or heads % shared:
            raise ValueError(f"{heads} query heads cannot share {shared} key or value heads")
        if key.shape[3] != depth or value.shape[2] != keys:
            shapes = ", ".join(str(tuple(x.shape)) for x in (query, key, value))
            raise ValueError(f"the shapes of query, key and value do not fit: {shapes}")
        width = value.shape[3]
        keyed = Strides.of(key, (batch, shared, keys, depth))
        valued = Strides.of(value, (batch, shared, keys, width))
        group = heads // shared if keyed.head or valued.head else heads
        return Attention(
            query.dtype, batch, heads, group, queries, keys, depth, width,
            Strides.of(query, query.shape), keyed, valued,
            Strides.of(mask, (batch, heads, queries, keys)) if mask else Strides(0, 0, 0, 0),
            mask.dtype if mask else None, is_causal, scale, aligned,
        )  # fmt: skip

    @property
    def has_aligned_rows(self) -> bool:
        """Whether each head of query, key and value is whole, neighbouring cells of 16 bytes."""
        operands = self.query, self.key, self.value
        steps = (self.depth, self.width, *(step for x in operands for step in x[:3]))
        stacked = self.keys == 1 or (self.key.row > 0 and self.value.row > 0)
        dense = stacked and all(x.col == 1 for x in operands)
        return self.aligned and dense and all(step >= 0 and step % 8 == 0 for step in steps)
