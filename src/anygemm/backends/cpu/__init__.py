"""The host: NumPy's BLAS for `fast`, generated vector code for `exact`."""
