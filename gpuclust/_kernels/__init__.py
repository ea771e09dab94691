"""Fused kernels: one pass over one block each."""
