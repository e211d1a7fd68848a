import importlib.util

import pytest
from numba.core import caching

SOURCES = {
    "inner": """
from torchup.numerics.compiling import loop
FACTOR = 2

@loop
def scaled(x):
    return FACTOR * x + {offset}
""",
    "outer": """
from torchup.numerics.compiling import loop

@loop
def total(n):
    return scaled(n) + 1
""",
}


@pytest.fixture
def load(tmp_path):
    """Imports the two files afresh, as a new process would, and gives the outer loop."""
    from torchup.numerics import compiling

    def imported(name, offset):
        path, text = tmp_path / f"{name}.py", SOURCES[name].format(offset=offset)
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
        # numba finds a cached function's module again by its name.
        spec = importlib.util.spec_from_file_location("builtins", path)
        module = importlib.util.module_from_spec(spec)
        exec(compile(text, path, "exec"), vars(module))
        return module

    def run(offset=0):
        compiling._built.clear()
        compiling._checksum.cache_clear()
        outer = imported("outer", offset)
        outer.scaled = imported("inner", offset).scaled
        return outer.total

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiling, "_built", {})
        yield run


def test_the_cache_is_used_and_follows_constants_and_other_files(load):
    assert load()(10) == 21
    again = load()
    assert again(10) == 21
    assert sum(again._on_cpu.stats.cache_hits.values()) == 1
    assert again.given(FACTOR=3)(10) == 31
    assert load(offset=100)(10) == 121


def test_a_loop_runs_where_no_cache_can_be_written(load, monkeypatch, tmp_path):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert load()(10) == 21
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("size", [0, 40])
def test_a_cache_that_was_cut_short_is_written_again(load, tmp_path, suffix, size):
    assert load()(10) == 21
    files = list(tmp_path.rglob(f"*.{suffix}"))
    assert len(files) == 2
    for path in files:
        path.write_bytes(path.read_bytes()[:size])
    assert load()(10) == 21
    again = load()
    assert again(10) == 21 and sum(again._on_cpu.stats.cache_hits.values()) == 1
