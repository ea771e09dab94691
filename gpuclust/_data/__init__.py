"""This package holds data as blocks of rows, and makes passes over them."""
