"""Array-API bodies of the primitives: their specification, and the path that runs anywhere."""
