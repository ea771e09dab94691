"""A k-d tree: building it, searching it for queries, and searching it for its own points."""
