"""This package reads tables, decides what their columns hold, and prepares them as a matrix."""
