"""The package as a user gets it, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PIP, OFFLINE = (sys.executable, "-m", "pip"), ("--no-deps", "--no-build-isolation")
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


def install(package, site):
    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, package)
    return site


def copy_of_the_source(folder):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "torchup", folder / "torchup", ignore=ignore)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


def package_files(site):
    paths = (path for path in site.glob("torchup/**/*") if path.is_file())
    return {path.relative_to(site): path.read_bytes() for path in paths}


def test_the_main_job_runs_from_a_wheel_and_a_git_url_installs_the_same(tmp_path):
    source = copy_of_the_source(tmp_path / "source")
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for step in (("init",), ("add", "."), (*author, "commit", "--message=Copy")):
        run("git", *step, cwd=source)
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source)
    (wheel,) = tmp_path.glob("*.whl")
    site = install(wheel, tmp_path / "wheel")
    from_git = install(f"git+{source.as_uri()}", tmp_path / "git")
    assert package_files(from_git) == package_files(site)
    assert (site / "bin/torchup").read_text() == (from_git / "bin/torchup").read_text()

    work = tmp_path / "work"
    work.mkdir()
    printed = run(
        sys.executable, "-c", MAIN_JOB, site, cwd=work, env=os.environ | {"PYTHONPATH": str(site)}
    )
    assert json.loads(printed)["return"]["std"] > 0
    assert (work / "report.html").exists()
