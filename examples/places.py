"""A photo in, place names ranked. It downloads SigLIP, about 800 MB, and takes a minute on a CPU.

The picks are made up, on crops of the two photos that scikit-learn ships. They are too few to
improve on the encoder, so this shows the steps, not the gain.
"""

import json
import tempfile
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_sample_image

import pickrank

PLACES = {
    "palace": "the Summer Palace, Beijing",
    "garden": "a flower in a botanical garden",
    "tower": "the Eiffel Tower, Paris",
    "beach": "Bondi Beach, Sydney",
}
PHOTOS = {"palace": "china.jpg", "garden": "flower.jpg"}
CANDIDATES = [{"id": place} for place in PLACES]


def write_data(folder: Path, crops: int) -> None:
    rows = [f'{place},"{name}"' for place, name in PLACES.items()]
    (folder / "places.csv").write_text("\n".join(["id,text", *rows]))
    with (folder / "picks.jsonl").open("w") as picks:
        for place, photo in PHOTOS.items():
            for number in range(crops):
                crop = load_sample_image(photo)[:, 10 * number : 10 * number + 427]
                Image.fromarray(crop).save(folder / (name := f"{place}-{number}.jpg"))
                record = {"query": {"image": name}, "candidates": CANDIDATES, "chosen": [place]}
                print(json.dumps(record), file=picks)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_data(folder := Path(scratch), crops=15)
        trained = pickrank.train(
            folder / "picks.jsonl", "places", catalogue=folder / "places.csv", in_process=True
        )
    ranker = pickrank.Ranker.load(f"places/{trained['version']}")
    reply = ranker.rank(Image.fromarray(load_sample_image("china.jpg")), CANDIDATES)
    for result in reply.results:
        print(f"{result.probability:6.1%}  {PLACES[result.id]}")
