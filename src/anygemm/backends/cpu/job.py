"""The record that tells a kernel what to do. The templates read its fields by name."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ...core.problem import ACTIVATIONS, DEFINED_ACTIVATIONS

DTYPES: tuple[np.dtype[Any], ...] = (
    np.dtype(np.float32),
    np.dtype(np.float16),
    np.dtype(ml_dtypes.bfloat16),
)
INT24 = np.dtype("V3")  # the quantised values of a packed weight
CODES = {dtype: code for code, dtype in enumerate((*DTYPES, INT24))}
#: The activations that are no clamp.
CURVES = tuple(name for name in ACTIVATIONS if name not in DEFINED_ACTIVATIONS)


class Job(NamedTuple):
    """Every field is an int64. Strides, pitches and offsets are in bytes."""

    # Each operand's first element, or 0 if there is none. Only these change from call to call.
    a_address: int
    b_address: int
    c_address: int
    bias_address: int
    out_address: int

    # Each operand's type, and its strides between rows and between columns.
    a_dtype: int
    a_row: int
    a_col: int
    b_dtype: int
    b_row: int
    b_col: int
    c_dtype: int
    c_row: int
    c_col: int
    bias_dtype: int
    bias_row: int
    bias_col: int
    out_dtype: int
    out_row: int
    out_col: int

    # For a weight in panels, and else 0: the values of k and the bytes in a block of one column,
    # and the function of unpack.ll if it is quantised. Its strides are then the mean ones.
    b_depth: int
    b_block: int
    b_loader: int
    b_tile: int  # the function of nibbles.ll, if that is to take the product

    # The epilogue: float32 factors, and the activation as a clamp on the bits as an int32.
    alpha_bits: int
    beta_bits: int
    floor_bits: int
    ceiling_bits: int
    curve: int  # one more than the activation's place in CURVES, or 0

    m: int
    k: int
    n: int
    axes: int  # the number of batch axes

    def encode(self, layout: Sequence[int], batch: Sequence[int]) -> bytes:
        """The bytes that the kernel reads: this record, its mode's loops, and the batch axes."""
        return struct.pack(f"{len(self) + len(layout) + len(batch)}q", *self, *layout, *batch)


class AttentionJob(NamedTuple):
    """The record of attention.ll. Every field is an int64, and all but counts are in bytes."""

    query_address: int
    key_address: int
    value_address: int
    mask_address: int
    out_address: int

    query_batch: int
    query_head: int
    query_row: int
    query_col: int
    key_batch: int
    key_head: int
    key_row: int
    key_col: int
    value_batch: int
    value_head: int
    value_row: int
    value_col: int
    mask_batch: int
    mask_head: int
    mask_row: int
    mask_col: int

    dtype: int
    mask_dtype: int  # -1 for bool
    is_causal: int
    rate_bits: int
    unscale_bits: int

    heads: int
    group: int
    queries: int
    keys: int
    depth: int
    columns: int

    tile_rows: int
    scores_pitch: int
    sums_pitch: int
    unusual_offset: int
    keys_offset: int
    values_offset: int
    queries_offset: int
    scores_offset: int
    biases_offset: int
    sums_offset: int
