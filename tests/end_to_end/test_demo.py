"""The demo, as someone runs it who installs pickrank and does not work in its checkout."""

import ipaddress
import json
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from pickrank.cli import printing
from programs import is_sealed, started

pytestmark = pytest.mark.ray

# What a sandbox or this test process may have set, and pickrank must do without.
PROTECTIONS = (
    "RAY_USAGE_STATS_ENABLED",
    "RAY_USAGE_STATS_REPORT_URL",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER",
    "MLFLOW_DISABLE_TELEMETRY",
    "MLFLOW_MODEL_CATALOG_URI",
    "DO_NOT_TRACK",
    # MLflow sends no telemetry where it sees these.
    "CI",
    "PYTEST_CURRENT_TEST",
)


@pytest.fixture
def installed(tmp_path, pytestconfig):
    """A folder with the wheel's contents, which are all the package's files."""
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
    return installed


def test_the_wheel_runs_the_demo_and_contacts_nothing_beyond_loopback(
    installed, tmp_path, monkeypatch, capsys
):
    """Where no trace can be taken safely, only the demo itself is checked."""
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    monkeypatch.setenv("PYTHONPATH", str(installed))
    where = [sys.executable, "-c", "import pickrank; print(pickrank.__file__)"]
    assert subprocess.check_output(where, text=True).startswith(str(installed))
    options = {}
    monkeypatch.setenv("PICKRANK_API_KEY", "a key that the demo must send")
    traced = is_sealed() and shutil.which("strace")
    if traced:
        (tmp_path / "user").mkdir()
        # strace stops a process or thread at every system call until it has made a traced one.
        # Each of them starts with set_robust_list, so tracing that saves a third of the time.
        calls = "trace=connect,sendto,set_robust_list"
        trace = ["strace", "-f", "-qq", "--seccomp-bpf", "-e", calls, "-s0"]
        wrapper = ["env", f"HOME={tmp_path}/user", *trace, "-o", tmp_path / "trace"]
        options = {"wrapper": wrapper, "unset": PROTECTIONS}
    with started(tmp_path, "demo", "--json", **options) as program:
        assert program.wait() == 0, program.err
        assert program.descendants() == []
    result = json.loads(program.out)
    assert result["test"]["model"]["top1"] > result["test"]["base"]["top1"] + 0.1
    assert result["reply"]["results"][0]["id"] == result["written"]
    printing.demo(result)
    assert "before" in capsys.readouterr().out.lower()
    if not traced:
        pytest.skip("the demo works; tracing it needs strace and a network with only loopback")

    pattern = r'port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"'
    contacted = set(re.findall(pattern, (tmp_path / "trace").read_text()))
    assert contacted
    addresses = {(ipaddress.ip_address(a.removeprefix("::ffff:")), port) for port, a in contacted}
    beyond = {(str(address), port) for address, port in addresses if not address.is_loopback}
    assert beyond == set()
