import pytest

import synthetic
from pickrank.data.encoder_choice import choose_encoder
from pickrank.data.mapping import mapping_on
from pickrank.data.shared_encoding import encode_on_workers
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
    sent = []

    def workers(work, parts, runs_models):
        for part in parts:
            sent.extend(part[0][1].values())
            yield work(*part)

    with mapping_on(workers):
        encode_on_workers(dataset, Embedder(DiskCache.at_home()), choose_encoder(dataset, None))
    assert sent == ["new"]
