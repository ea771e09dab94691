"""How a package's imports become its public names."""

import sys
from types import ModuleType


def publish(package: str) -> list[str]:
    """List the classes and functions that a package has imported, and make each report it as its module.

    Pickles, `help` and error messages then name the public package, which outlasts any move of a private module.
    """
    members = vars(sys.modules[package])
    names = sorted(name for name in members if not name.startswith("_") and not isinstance(members[name], ModuleType))
    for name in names:
        members[name].__module__ = package
    return names
