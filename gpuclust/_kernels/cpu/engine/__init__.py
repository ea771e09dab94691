"""This package is the tiled distance engine. It has low-precision screens, their bounds, and exact distances."""
