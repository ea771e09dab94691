"""From a table to segments that are named and explained, and the preparation of its columns."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuclust.segmentation._preparer import TablePreparer as TablePreparer
    from gpuclust.segmentation._segment import segment as segment
    from gpuclust.segmentation._segmentation import Segmentation as Segmentation
    from gpuclust.segmentation._table_classifier import TableClassifier as TableClassifier

__all__ = ["Segmentation", "TableClassifier", "TablePreparer", "segment"]
_HOMES = dict(zip(__all__, ("_segmentation", "_table_classifier", "_preparer", "_segment"), strict=True))


def __getattr__(name: str) -> Any:
    """Load a name on first use, so that the command can parse its arguments without importing scikit-learn."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    member = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    member.__module__ = __name__
    return member


def __dir__() -> list[str]:
    return __all__
