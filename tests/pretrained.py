"""The pretrained models that tests and benchmarks use. `make models` runs this to fetch them."""

import json
import tarfile
from pathlib import Path

from pickrank.encoders.general import general_model
from pickrank.encoders.lean import LeanModel
from pickrank.encoders.pins import EncoderPin, ModelPin

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PROMPTED_ENCODER = "intfloat/e5-small-v2"
IMAGE_ENCODER = "google/siglip-base-patch16-224"


def pinned_by_releases():
    """The encoders of the releases' text models. The hub's newest revision may be another."""
    for path in Path(__file__).parent.glob("release/*/project.tar.xz"):
        with tarfile.open(path) as archive:
            yield EncoderPin(**json.load(archive.extractfile("./text/bundle.json"))["encoder"])


if __name__ == "__main__":
    names = ENCODER, MULTILINGUAL_ENCODER, PROMPTED_ENCODER, IMAGE_ENCODER
    newest = {EncoderPin.resolve(name) for name in names}
    for pin in {ModelPin.resolve(CROSS_ENCODER), *newest, *pinned_by_releases()}:
        general_model(pin, "cpu")
        LeanModel.of(pin)
