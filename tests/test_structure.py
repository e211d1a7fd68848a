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


def test_every_new_tensor_names_its_device():
    """`gpu/conftest.py` checks the same while the code runs, which is too slow for all tests."""
    makers = "arange empty eye full linspace logspace ones rand randint randn randperm tensor zeros"
    assert [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path, tree in SOURCES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        and getattr(node.func, "attr", None) in makers.split()
        and ast.unparse(node.func.value) == "torch"
        and not {"device", "out", None} & {each.arg for each in node.keywords}
    ] == []
