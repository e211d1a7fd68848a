"""Rules of order that the source keeps."""

import ast
from pathlib import Path

import torchup

ROOT = Path(torchup.__file__).parent
SOURCES = {path: ast.parse(path.read_bytes()) for path in ROOT.rglob("*.py")}


def dotted_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            yield ast.unparse(node)


def files_with_private_names_of(package):
    return {
        path.relative_to(ROOT).as_posix()
        for path, tree in SOURCES.items()
        for first, *rest in (name.split(".") for name in dotted_names(tree))
        if first == package and any(each[:1] == "_" and each[-2:] != "__" for each in rest)
    }


def test_one_file_holds_all_use_of_private_functions_of_torch():
    assert files_with_private_names_of("torch") == {"numerics/torch_private.py"}


def test_no_file_imports_a_private_name_of_another():
    assert files_with_private_names_of("torchup") == set()
