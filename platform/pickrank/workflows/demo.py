"""The whole path on scikit-learn's handwritten digits, which need no download.

The query is an 8×8 image, and the candidates are one example image of each digit. The digit that
was written is the pick. The base ranker, cosine between pixels, knows only those ten examples.
"""

import json
import urllib.request
from typing import Any, cast

import numpy as np

from pickrank.schema.results import DemoCase, DemoResult
from pickrank.settings import api_key
from pickrank.system.progress import log
from pickrank.workflows.train import train

NAME = "digits"
_UNSEEN = 100
_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def digit_records() -> list[dict[str, Any]]:
    from sklearn.datasets import load_digits

    images, digits = load_digits(return_X_y=True)
    # The data set opens with one image of each digit, in order.
    examples = zip(_WORDS, images[:10].tolist(), strict=True)
    candidates = [{"id": word, "embedding": image} for word, image in examples]
    return [
        {"query": {"embedding": image}, "candidates": candidates, "chosen": [_WORDS[digit]]}
        for image, digit in zip(images[10:].tolist(), digits[10:], strict=True)
    ]


def run_demo() -> DemoResult:
    """Trains, promotes, serves, and sends some requests over HTTP."""
    from pickrank.cluster.connect import ray_session
    from pickrank.serving.server import serving

    key, records = api_key(), digit_records()
    records, unseen = records[:-_UNSEEN], records[-_UNSEEN:]
    log.info(
        f"This demo learns to read handwritten digits from {len(records):,} public images. "
        "Each image is a query, and the ten digits are its candidates."
    )
    with ray_session():
        trained = train(records, NAME, promote=True)
        with serving(NAME, "127.0.0.1", port=0) as url:
            log.info(f"Sending {_UNSEEN} requests to {url}/v1/rank")
            requests = (
                {"query": each["query"], "candidates": each["candidates"]} for each in unseen
            )
            replies = [
                _post(f"{url}/v1/rank", each | {"top_n": 3, "precision": 0.95}, key)
                for each in requests
            ]
    cases = list(map(_case, unseen, replies))
    last = {"image": cases[-1]["image"], "written": cases[-1]["written"], "reply": replies[-1]}
    return cast(DemoResult, {**trained, "cases": cases, **last})


def _case(record: dict[str, Any], reply: dict[str, Any]) -> DemoCase:
    image = record["query"]["embedding"]
    examples = np.array([candidate["embedding"] for candidate in record["candidates"]])
    return DemoCase(
        image=image,
        written=record["chosen"][0],
        before=_WORDS[(examples @ image / np.linalg.norm(examples, axis=1)).argmax()],
        after=reply["results"][0]["id"],
        confidence=reply["uncertainty"]["confidence"],
        action=reply["decision"]["action"],
    )


def _post(url: str, body: dict[str, Any], key: str | None) -> Any:
    headers = {"Content-Type": "application/json"}
    if key:
        headers["Authorization"] = f"Bearer {key}"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    # A proxy from the environment could not reach this machine's loopback.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=60) as response:
        return json.load(response)
