"""What someone gets who installs pickrank, and does not work in its checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest


@pytest.mark.slow
@pytest.mark.ray
def test_the_wheel_holds_every_file_and_runs_the_demo(tmp_path, pytestconfig):
    root = pytestconfig.rootpath
    ignore = shutil.ignore_patterns("__pycache__", "*.egg-info")
    source = shutil.copytree(root / "platform", tmp_path / "platform", ignore=ignore)
    files = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(root / name, tmp_path)
    build = "from setuptools.build_meta import build_wheel; build_wheel('.')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == files
        wheel.extractall(installed := tmp_path / "installed")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    demo = "import pickrank.cli.main as cli; print(cli.__file__); cli.main()"
    environment = os.environ | {"PYTHONPATH": str(installed), "HF_HUB_OFFLINE": "1"}
    said = subprocess.check_output(
        [sys.executable, "-c", demo, "demo"], cwd=elsewhere, env=environment, text=True
    )
    assert said.startswith(str(installed))
    assert "before" in said.lower()
