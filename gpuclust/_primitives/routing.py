"""Whether a primitive runs its portable body or a fused kernel."""

from gpuclust._backend.backend import Backend

# Below both of these, loading Numba and its kernels costs more than whole portable fits (benchmark "small").
# The choice depends on the shape alone, never on what is compiled already, so that a call always rounds alike.
_FEW_ROWS = 2_500
_LITTLE_WORK = 2**29

MAX_FUSED_FEATURES = 2**16
"""Past this width an int8 dot product could overflow and a float32 one says little."""


def is_fused(backend: Backend, n_rows: int, n_others: int, n_features: int) -> bool:
    """Whether comparing `n_rows` points with `n_others` runs on fused kernels."""
    possible = backend.name == "numpy" and n_features <= MAX_FUSED_FEATURES
    if backend.kernels == "fused" and not possible:
        raise RuntimeError(
            f'kernels="fused" cannot be honoured: fused kernels need the "numpy" backend and at most '
            f'{MAX_FUSED_FEATURES:,} columns, and this call has "{backend.name}" and {n_features:,}.'
        )
    if backend.kernels == "auto":
        return possible and (n_rows > _FEW_ROWS or n_rows * n_others * n_features > _LITTLE_WORK)
    return backend.kernels == "fused"
