"""This module imports the libraries of the `cli` extra on first use, so that the package can be imported without."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["charset_normalizer", "jinja2", "openpyxl", "pl"]


class _OptionalModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # Tools such as doctest probe for these.
            raise AttributeError(attribute)
        try:
            return getattr(import_module(self._name), attribute)
        except ImportError as error:
            raise ImportError(f'This needs {self._name}. Run: pip install "gpuclust[cli]"', name=self._name) from error


if TYPE_CHECKING:
    import charset_normalizer
    import jinja2
    import openpyxl
    import polars as pl
else:
    charset_normalizer, jinja2, openpyxl, pl = map(
        _OptionalModule, ("charset_normalizer", "jinja2", "openpyxl", "polars")
    )
