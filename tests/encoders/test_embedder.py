import hashlib

import pytest

from pickrank.data.embedding import embed_lists
from pickrank.encoders.cache import DiskCache
from pickrank.encoders.embedder import Embedder, cache_keys
from pickrank.encoders.pins import EncoderPin
from pickrank.encoders.pretrained import Encode, Pretrained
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


def test_the_keys_in_users_caches_stay_as_they_are():
    pin = EncoderPin(name="owner/encoder", revision="abc", query_prompt="query: ")
    key = hashlib.sha256(b"('Encode', 'owner/encoder', 'abc', 'query: ')'saw'").digest()
    assert cache_keys(Encode(pin, "query"), ["saw"]) == [key]
