"""Data as blocks of rows, and passes over them."""
