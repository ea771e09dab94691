"""The API reference, from the docstrings: `python docs/render_api.py > docs/api.md`."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import gpuclust
from gpuclust.model_selection._k_sweep import KSweep
from gpuclust.model_selection._sweep_neighbors import NeighborSweep


def _signature(name: str, member: Any) -> str:
    signature = inspect.signature(member)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return f"{name}{signature.replace(parameters=parameters, return_annotation=signature.empty)}"


def _body(docstring: str) -> Iterator[str]:
    """Numpydoc as Markdown, without the examples."""
    summary, *sections = re.split(r"\n(\w+)\n-{4,}\n", docstring)
    yield summary.strip()
    for title, text in zip(sections[::2], sections[1::2], strict=True):
        if title == "NeighborIndex":
            yield f"References: {text.strip()}"
        elif title != "Examples":
            entries = (entry.partition("\n") for entry in re.split(r"\n(?=\S)", text.strip()))
            lines = (
                f"- `{head.strip()}`{': ' * bool(rest.strip())}{' '.join(rest.split())}" for head, _, rest in entries
            )
            yield f"{title}:\n\n" + "\n".join(lines)


def _methods(kind: type) -> Iterator[str]:
    for name, method in inspect.getmembers(kind, inspect.isfunction):
        if not name.startswith("_") and method.__module__.startswith("gpuclust") and method.__doc__:
            first_paragraph = inspect.cleandoc(method.__doc__).partition("\n\n")[0]
            yield f"- `{_signature(name, method)}`: {' '.join(first_paragraph.split())}"


def page() -> str:
    members = {name: getattr(gpuclust, name) for name in gpuclust.__all__ if name not in gpuclust.metrics.__all__}
    for module in ("metrics", "plot"):
        owner = members.pop(module)
        members |= {f"{module}.{name}": getattr(owner, name) for name in owner.__all__}
    parts = [
        "# API reference",
        "Made from the docstrings by `python docs/render_api.py`. `help()` also shows examples.",
    ]
    for name, member in members.items():
        parts += [f"## `{name}`", *[f"    {_signature(name, member)}"] * (member not in (KSweep, NeighborSweep))]
        parts += _body(inspect.cleandoc(member.__doc__))
        if inspect.isclass(member) and (methods := "\n".join(_methods(member))):
            parts.append(f"Methods:\n\n{methods}")
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(page())
