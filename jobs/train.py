"""`pickrank train` as a script, for `ray job submit -- python jobs/train.py DATA --name NAME`."""

import os
import sys
import tempfile
from pathlib import Path

from pickrank.cli.main import main


def leave_rays_folder() -> None:
    """Nodes that share a disk delete and unpack a job's working_dir again as their workers start.

    The job goes on in a folder of links to it, so relative paths still work.
    """
    if (shipped := Path.cwd()).parent.name == "working_dir_files":
        os.chdir(tempfile.mkdtemp(prefix="pickrank-job-"))
        for entry in shipped.iterdir():
            Path(entry.name).symlink_to(entry)


if __name__ == "__main__":
    leave_rays_folder()
    sys.argv.insert(1, "train")
    main()
