"""These routines do the bookkeeping that is sequential by nature: merges, splits, swaps and union-find."""
