import pytest

import synthetic
from pickrank.data.embedding import uncached_inputs
from pickrank.data.encoder_choice import choose_encoder
from pickrank.encoders.cache import DiskCache
from pickrank.encoders.embedder import Embedder
from pickrank.ingest.reader import Reader
from pickrank.system.storage import Location
from pretrained import ENCODER
from synthetic import read_lists

pytestmark = pytest.mark.slow


def test_a_second_prepare_embeds_only_what_is_new(cli, support, tmp_path):
    yesterday = synthetic.write_jsonl(tmp_path / "yesterday.jsonl", support[:20])
    assert cli("prepare", yesterday, "--out", tmp_path / "ready", "--in-process").status == 0
    assert read_lists(tmp_path / "ready").encoder.name == ENCODER
    dataset = Reader().dataset([*support[:20], support[0] | {"query": "new"}], Location(tmp_path))
    work = uncached_inputs(dataset, choose_encoder(dataset, None), Embedder(DiskCache.at_home()))
    assert [text for _, batch in work for text in batch.values()] == ["new"]
