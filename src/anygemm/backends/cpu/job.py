"""The record that tells the exact kernel what to do. The templates read its fields by name."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

# A type's code is its place here.
DTYPES: tuple[np.dtype[Any], ...] = (
    np.dtype(np.float32),
    np.dtype(np.float16),
    np.dtype(ml_dtypes.bfloat16),
)


class Job(NamedTuple):
    """Every field is an int64. Strides, pitches and offsets are in bytes."""

    # Each operand's first element (0 if there is none), type, and strides between rows and columns.
    a_address: int
    a_dtype: int
    a_row: int
    a_col: int
    b_address: int
    b_dtype: int
    b_row: int
    b_col: int
    c_address: int
    c_dtype: int
    c_row: int
    c_col: int
    bias_address: int
    bias_dtype: int
    bias_row: int
    bias_col: int
    out_address: int
    out_dtype: int
    out_row: int
    out_col: int

    # The epilogue: float32 factors, and the activation as a clamp on the bits as an int32.
    alpha_bits: int
    beta_bits: int
    floor_bits: int
    ceiling_bits: int

    m: int
    k: int
    n: int
    axes: int  # batch axes, whose records follow the Job
    lanes: int  # 1 for gemv's order

    # The rest is a blocking.Layout, which describes each field.
    block_m: int
    block_n: int
    block_k: int
    blocks_down: int
    blocks_across: int
    strip: int
    sweep: int
    a_pitch: int
    b_pitch: int
    sums_pitch: int
    a_offset: int
    b_offset: int
    c_offset: int
    bias_offset: int
    sums_offset: int

    def encode(self, batch: Sequence[int]) -> bytes:
        """The bytes that the kernel reads: this record, then those of the batch axes."""
        return struct.pack(f"{len(self) + len(batch)}q", *self, *batch)
