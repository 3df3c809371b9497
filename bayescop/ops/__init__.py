"""Custom PyTensor Ops and their Numba kernels.

A `Formula` is an elementwise function written once in PyTensor and compiled, with its derivatives,
to one SIMD loop. A `Tape` strings formulas and ragged sums into a likelihood, which a `Program`
runs. Only formulas are ever compiled, so new data or a new model structure costs no compilation.
"""
