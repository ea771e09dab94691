"""The tiled distance engine: low-precision screens, their error bounds, and the exact float64 finish."""
