"""Bookkeeping that is sequential by nature, compiled for the host: merges, splits, swaps and union-find."""
