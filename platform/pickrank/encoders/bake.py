"""Copies a hub encoder into a folder, for an image or a cluster that cannot reach the hub.

python -m pickrank.encoders.bake NAME FOLDER
"""

import json
import shutil
import sys
from pathlib import Path

from pickrank.encoders.general import general_model
from pickrank.encoders.lean import LeanModel
from pickrank.encoders.pins import SETTINGS_FILE, EncoderPin


def bake(name: str, folder: Path) -> None:
    """Copies the files as the hub has them, so that every build gives the folder the same hash."""
    pin = EncoderPin.resolve(name)
    # Loading downloads just the files that are needed.
    general_model(pin, "cpu")
    LeanModel.of(pin)
    any_file = pin.file("modules.json") or pin.file("config.json")
    assert any_file is not None
    shutil.copytree(any_file.parent, folder)
    # Some prompts follow from the model's name, which the folder does not keep.
    prompts = {"query": pin.query_prompt, "document": pin.candidate_prompt}
    settings = (pin.json_file(SETTINGS_FILE) or {}) | {
        "prompts": prompts,
        "default_prompt_name": None,
    }
    (folder / SETTINGS_FILE).write_text(json.dumps(settings, indent=2))
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)


if __name__ == "__main__":
    bake(sys.argv[1], Path(sys.argv[2]))
