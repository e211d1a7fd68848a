"""The package as a user gets it, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAIN_JOB = """
import sys
import torchup
from torchup.cli.app import app
assert torchup.__file__.startswith(sys.argv[1]), torchup.__file__
log = torchup.domains.sample(torchup.domains.make("trap"), steps=500, seed=0)
torchup.write_log("log.csv", log)
app("solve log.csv --gamma 0.9 --xi 1 --json --report report.html".split())
"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_main_job_runs_once_installed(source, tmp_path):
    copy, site, work = tmp_path / "copy", tmp_path / "site", tmp_path / "work"
    shutil.copytree(
        ROOT / "torchup", copy / "torchup", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    pip, offline = (sys.executable, "-m", "pip"), ("--no-deps", "--no-build-isolation")
    if source == "wheel":
        run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, copy)
        (package,) = tmp_path.glob("*.whl")
    else:
        author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for step in (("init",), ("add", "."), (*author, "commit", "--message=Copy")):
            run("git", *step, cwd=copy)
        package = f"git+{copy.as_uri()}"
    run(*pip, "install", *offline, "--no-compile", "--target", site, package)
    work.mkdir()
    printed = run(
        sys.executable, "-c", MAIN_JOB, site, cwd=work, env=os.environ | {"PYTHONPATH": str(site)}
    )
    assert json.loads(printed)["return"]["std"] > 0
    assert (work / "report.html").exists() and (site / "bin" / "torchup").exists()
