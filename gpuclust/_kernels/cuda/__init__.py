"""This package holds the Triton engine and its reductions. Their Python side never waits for the device."""
