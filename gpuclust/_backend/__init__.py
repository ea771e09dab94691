"""This package decides where a call computes, and handles transfers, threads, memory and random numbers."""
