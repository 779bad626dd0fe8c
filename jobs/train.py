"""`pickrank train` as a script, for `ray job submit -- python jobs/train.py DATA --name NAME`."""

import sys

from pickrank.cli.main import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    main()
