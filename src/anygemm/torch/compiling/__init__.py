"""The back end for `torch.compile`, which gives a block's bits without its cost in Python.

It knows none of the block's rules. A graph runs once in a block, and `recording` takes down the
primitives that the rules come to. `fusion` joins the formulas among those, and `replay` runs the
result for every later call with the same layouts.
"""
