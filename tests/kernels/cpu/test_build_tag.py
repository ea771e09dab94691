"""A cached kernel is never used after an edit to any file that it imports."""

import ast
from importlib.util import find_spec
from pathlib import Path

import pytest

from gpuclust._kernels.cpu import compiler

PACKAGE = "gpuclust._kernels.cpu"
FILES = sorted(Path(compiler.__file__).parent.rglob("*.py"))


def imported_files(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            assert not any(name.name.startswith(PACKAGE) for name in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith(PACKAGE):
            spec = find_spec(node.module)
            if spec.submodule_search_locations:
                yield from (Path(find_spec(f"{node.module}.{name.name}").origin) for name in node.names)
            else:
                yield Path(spec.origin)


def test_every_import_is_seen():
    for path in FILES:
        assert set(compiler._read(path)[1]) == set(imported_files(path)), path


@pytest.mark.parametrize(("edited", "changes"), [("simd/ir.py", True), ("kdtree/build.py", False)])
def test_an_edit_changes_the_tags_of_the_kernels_that_reach_it(monkeypatch, edited, changes):
    folder, read = Path(compiler.__file__).parent, compiler._read
    before = compiler.build_tag(folder / "reductions/capped.py")
    monkeypatch.setattr(
        compiler, "_read", lambda path: (read(path)[0] + b"#" * (path == folder / edited), read(path)[1])
    )
    assert (compiler.build_tag.__wrapped__(folder / "reductions/capped.py") != before) == changes
