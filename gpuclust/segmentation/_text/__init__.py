"""This package turns documents into weighted words, and names segments after their words."""
