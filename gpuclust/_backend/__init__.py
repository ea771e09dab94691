"""Where a call computes: selection, transfer, threads, memory and random numbers."""
