import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_every_file_and_runs_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT / "batchner", source / "batchner", ignore=shutil.ignore_patterns("__pycache__")
    )
    files = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = f"from setuptools.build_meta import build_wheel; build_wheel({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert files <= set(wheel.namelist())
        wheel.extractall(site)
    job = [ROOT / "sample_data" / "notes.parquet", "-o", tmp_path / "out"]
    job += ["--model", "none", "--patterns", "EMAIL"]
    subprocess.run([sys.executable, "-m", "batchner", "annotate", *job], cwd=site, check=True)
    assert (tmp_path / "out" / "_SUCCESS").exists()
