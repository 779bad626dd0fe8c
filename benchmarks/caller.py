"""A program that ranks with any version of pickrank, for `serving.py`.

Each line that it reads has the keywords of some calls. It prints the median seconds of a call.
"""

import json
import statistics
import sys
import time

from pickrank import Ranker

if __name__ == "__main__":
    ranker = Ranker.load(sys.argv[1])
    for line in sys.stdin:
        seconds = []
        for keywords in json.loads(line):
            start = time.perf_counter()
            ranker.rank(**keywords)
            seconds.append(time.perf_counter() - start)
        print(statistics.median(seconds), flush=True)
