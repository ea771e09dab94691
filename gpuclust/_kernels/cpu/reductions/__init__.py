"""These kernels reduce tiles of distances or rows to nearest centres, neighbours, sums and moments."""
