"""This package gives Numba explicit vector types and CPU instructions, and detects the CPU's vector unit."""
