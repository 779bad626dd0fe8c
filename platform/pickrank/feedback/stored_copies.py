"""Taking a user out of the files that training leaves: test lists, reports, manifests and logs."""

import html
import io
import json
import re
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path

import pyarrow.parquet as pq

from pickrank.data import holding, prepared
from pickrank.data.lists import Lists
from pickrank.errors import PickrankError
from pickrank.feedback.traces import Traces
from pickrank.stored import bundle
from pickrank.system.storage import Location, scratch_folder

_TEXT_IN_HTML = re.compile(r"(?<=>)[^<>]+(?=<)")
_FORGOTTEN = "(forgotten)"


def clean_folder(folder: Location, traces: Traces) -> None:
    """Takes the user out of one run's files, or of any folder with such files below it."""
    files = [folder / name for name in folder.files()]
    with_user = {}
    for manifest in (file for file in files if file.name == prepared.MANIFEST):
        if lists := prepared.load_whole(manifest.parent):
            traces.add_lists(lists)
            if (is_own := lists.groups == traces.group).any():
                with_user[manifest.parent] = lists.where(~is_own)
                traces.removed_lists += int(is_own.sum())
    for file in files:
        if clean := _cleaner(file.name):
            content = file.read_bytes()
            if (cleaned := clean(content, traces)) != content:
                file.write_bytes(cleaned)
    # The lists go last, since a second try finds the user's texts by them.
    for place, others in with_user.items():
        if not others:
            place.remove_folder()
            continue
        with scratch_folder() as scratch:
            prepared.save_prepared([others], new := scratch / "lists")
            for name in new.files():
                (place / name).write_bytes((new / name).read_bytes())
    # Shards with no manifest are a job's, which would fail if they changed under it.
    for shard in files:
        if shard.parent not in with_user and _holds_user(shard, traces.group):
            raise PickrankError(
                f"{shard.parent} holds a job's lists; delete it if the job has ended"
            )


def _holds_user(file: Location, group: str) -> bool:
    if file.name.endswith(holding.SUFFIX):  # Only its own job may unpickle it.
        return group.encode() in file.read_bytes()
    if not file.name.startswith("lists-"):
        return False
    with file.open() as opened:
        return group in pq.ParquetFile(opened).read([Lists.groups.name]).column(0).to_pylist()


def clean_log(file: Path, quoted: re.Pattern[str]) -> None:
    """Removes the lines that quote the user. It writes in place, as a server may have it open."""
    lines = file.read_bytes().splitlines(keepends=True)
    kept = [line for line in lines if not quoted.search(line.decode(errors="replace"))]
    if len(kept) < len(lines):
        file.write_bytes(b"".join(kept))


def _cleaner(name: str) -> Callable[[bytes, Traces], bytes] | None:
    by_name = {
        bundle.MANIFEST: _manifest,
        "report.html": _report,
        "unfinished-run.json": _unfinished_run,
    }
    return _kept_bundle if name.endswith(".zip") else by_name.get(name)


def _report(content: bytes, traces: Traces) -> bytes:
    """Blanks each cell that holds one of the user's texts, whole or cut short."""
    texts = traces.texts

    def blanked(match: re.Match[str]) -> str:
        cell = html.unescape(match[0]).strip().lower()
        start = cell.removesuffix("...").removesuffix("…").rstrip()
        is_cut = bool(start) and start != cell and any(text.startswith(start) for text in texts)
        # A short number is one of the report's own figures, whatever a user is called.
        is_figure = len(cell) < 6 and not cell.strip("0123456789.,")
        return _FORGOTTEN if is_cut or (cell in texts and not is_figure) else match[0]

    return _TEXT_IN_HTML.sub(blanked, content.decode()).encode()


def _unfinished_run(content: bytes, traces: Traces) -> bytes:
    run = json.loads(content)
    report = run["report"] and _report(run["report"].encode(), traces).decode()
    return json.dumps(run | {"report": report}).encode()


def _manifest(content: bytes, traces: Traces) -> bytes:
    """Renames the feature values that name the user. Their columns stay, unused."""
    manifest, is_changed = json.loads(content), False
    features = list((manifest.get("spellings") or {}).items())
    for signal in manifest.get("signals", ()):
        for side in ("of_query", "of_candidate"):
            fitted = signal.get("fitted", {}).get(side, ())
            features += [(feature["name"], feature["common"]) for feature in fitted]
    for name, values in features:
        for column, value in enumerate(values):
            if traces.is_personal(name, value):
                values[column], is_changed = uuid.uuid4().hex, True
    return json.dumps(manifest, indent=2).encode() if is_changed else content


def _kept_bundle(content: bytes, traces: Traces) -> bytes:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    if (manifest := _manifest(files[bundle.MANIFEST], traces)) == files[bundle.MANIFEST]:
        return content
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, file in (files | {bundle.MANIFEST: manifest}).items():
            archive.writestr(name, file)
    return packed.getvalue()
