"""This package reads and prepares a table, clusters or classifies its rows, and describes the result."""
