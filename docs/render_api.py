"""The API reference, from the docstrings: `python docs/render_api.py > docs/api.md`."""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from typing import Any

import gpuclust

_SHARED = {
    "backend": 'is "numpy", "cupy" or "auto". None follows `use_backend`, then `GPUCLUST_BACKEND`, then the input.',
    "random_state": "is an integer, a `RandomState`, a `Generator` or None. One seed gives one result.",
    "n_features_in_": "is the number of columns of X.",
    "feature_names_in_": "holds their names, if X had columns named by strings.",
    "backend_, kernels_": 'say what ran the fit: "numpy" or "cupy", and "portable" or "fused".',
    "ax": "is the Matplotlib axes that a plot draws on and returns. The default is a new figure.",
}
"""Parameters and attributes that are described once, at the top of the page."""
_ACCEPTED = "Accepted for compatibility with scikit-learn"


def _signature(name: str, member: Any) -> str:
    signature = inspect.signature(member)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return f"{name}{signature.replace(parameters=parameters, return_annotation=signature.empty)}"


def _entries(text: str, shared: Any) -> Iterator[str]:
    """List a section's entries, with those that are only accepted for compatibility on one line."""
    accepted = []
    for entry in re.split(r"\n(?=\S)", text.strip()):
        head, _, rest = entry.partition("\n")
        name = head.partition(" : ")[0]
        if _ACCEPTED in rest.split(".")[0]:
            accepted.append(f"`{name}`")
        elif name not in shared and name[0] != "_" and head != "matplotlib.axes.Axes":
            description = "\n  - ".join(" ".join(item.split()) for item in re.split(r"\n +- ", rest))
            yield f"- `{re.sub(r', default=.*', '', head)}`{': ' * bool(description)}{description}"
    if accepted:
        yield f"- {', '.join(accepted)}: {_ACCEPTED}."


def _body(member: Any) -> Iterator[str]:
    """Convert a numpydoc docstring to Markdown, without the examples."""
    summary, *sections = re.split(r"\n([\w ]+)\n-{4,}\n", inspect.cleandoc(member.__doc__))
    shared = () if member is gpuclust.use_backend else _SHARED
    yield summary.strip()
    for title, text in zip(sections[::2], sections[1::2], strict=True):
        if title in ("References", "Notes"):
            yield f"{title}: {text.strip()}"
        elif title != "Examples" and (lines := "\n".join(_entries(text, shared))):
            yield f"{'Attributes' if dataclasses.is_dataclass(member) else title}:\n\n{lines}"


def _methods(kind: type) -> Iterator[str]:
    """List a class's own methods and properties, each with its summary."""
    for name, member in inspect.getmembers(kind):
        function = member.fget if isinstance(member, property) else member
        if name[0] != "_" and inspect.isfunction(function) and function.__module__.startswith("gpuclust"):
            summary = inspect.getdoc(function).partition("\n\n")[0]
            yield f"- `{_signature(name, member) if member is function else name}`: {' '.join(summary.split())}"


def page() -> str:
    members = {name: getattr(gpuclust, name) for name in gpuclust.__all__ if name not in gpuclust.metrics.__all__}
    for module in ("metrics", "plot"):
        owner = members.pop(module)
        members |= {f"{module}.{name}": getattr(owner, name) for name in owner.__all__}
    parts = [
        "# API reference",
        "Made from the docstrings by `python docs/render_api.py`. `help()` also shows details and examples.",
        "These mean the same wherever they appear:",
        "\n".join(f"- `{name}` {meaning}" for name, meaning in _SHARED.items()),
    ]
    for name, member in members.items():
        parts += [f"## `{name}`", *[f"    {_signature(name, member)}"] * (not dataclasses.is_dataclass(member))]
        parts += _body(member)
        if inspect.isclass(member) and (methods := "\n".join(_methods(member))):
            parts.append(f"Methods:\n\n{methods}")
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(page())
