"""Explicit vector types and CPU instructions for Numba, and the vector unit that they are compiled for."""
