import pytest

from pickrank.data.embedding import embed_lists
from pickrank.encoders.cache import DiskCache
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.pins import EncoderPin
from pickrank.encoders.pretrained import Pretrained
from pretrained import ENCODER
from synthetic import read_lists

pytestmark = pytest.mark.slow


def test_each_distinct_text_is_encoded_once_and_then_cached(tmp_path):
    encoded = []

    class Counting(Pretrained):
        def run(self, task, inputs):
            encoded.extend(inputs)
            return super().run(task, inputs)

    pin = EncoderPin.resolve(ENCODER)
    models = Counting()
    records = [{"query": "a", "candidates": ["a", "b", "b"]}, {"query": "c", "candidates": ["b"]}]
    for log in records, [*records, {"query": "d", "candidates": ["a"]}]:
        embed_lists(read_lists(log), pin, Embedder(DiskCache(tmp_path / "cache"), models))
    assert sorted(encoded) == ["a", "b", "c", "d"]
