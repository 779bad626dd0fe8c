"""A module's tests are found by its name: `data/splits.py` has `tests/data/test_splits.py`."""

import re
from collections import Counter
from pathlib import Path

TESTS = Path(__file__).parents[1]
LIBRARY = TESTS.parent / "platform/pickrank"


def test_no_two_modules_share_a_basename():
    """The test folders are not packages, so pytest cannot import two files of one name."""
    counts = Counter(path.stem for path in LIBRARY.rglob("*.py"))
    assert counts, f"{LIBRARY} holds no modules"
    repeated = {name for name, count in counts.items() if count > 1}
    assert repeated - {"__init__", "__main__"} == set()


def test_every_test_file_is_named_after_a_module():
    strays = []
    for path in sorted(TESTS.rglob("test_*.py")):
        relative = path.relative_to(TESTS)
        if relative.is_relative_to("end_to_end") or relative == Path("test_release.py"):
            continue
        module = LIBRARY / relative.with_name(relative.name.removeprefix("test_"))
        if not module.is_file():
            strays.append(str(relative))
    assert strays == []


def test_only_the_cluster_package_uses_rays_private_names():
    private = re.compile(r"\bray[\w.]*\._[a-z]|from ray\S* import .*\b_[a-z]|ray\.experimental")
    users = {path.parent.name for path in LIBRARY.rglob("*.py") if private.search(path.read_text())}
    assert users == {"cluster"}
