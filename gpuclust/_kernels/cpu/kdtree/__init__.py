"""This package builds a k-d tree, and searches it for queries or for its own points."""
