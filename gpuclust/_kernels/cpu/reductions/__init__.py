"""The kernels that reduce tiles of distances or rows: nearest centres, neighbours, sums and moments."""
