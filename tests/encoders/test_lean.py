"""The lean runner against sentence-transformers."""

import json
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest

from pickrank.encoders.general import general_model
from pickrank.encoders.lean import LeanModel
from pickrank.encoders.pins import EncoderPin, ModelPin
from pickrank.encoders.pretrained import Encode, IsCut, Pretrained, ScorePairs
from pretrained import CROSS_ENCODER, ENCODER, IMAGE_ENCODER, PROMPTED_ENCODER

pytestmark = pytest.mark.slow

TEXTS = [
    "",
    "  Où est MA carte ?\n",
    "信用卡 🙂 [SEP] a\x00b",
    "one two",
    "two one",
    "long text " * 400,
]
TEXTS += [f"order {n} is {'very ' * n}late" for n in range(30)]


def assert_same_rows(task, inputs, tolerance=1e-5):
    lean, general = LeanModel.of(task.pin), general_model(task.pin, "cpu")
    assert lean
    expected = task.apply(general, inputs)
    np.testing.assert_allclose(task.apply(lean, inputs), expected, atol=tolerance)
    np.testing.assert_allclose(task.apply(lean, inputs[1:2]), expected[1:2], atol=tolerance)


@pytest.mark.parametrize("name", [ENCODER, PROMPTED_ENCODER])
def test_an_encoder_gives_the_same_vectors_and_cuts_the_same_texts(name):
    assert_same_rows(Encode(pin := EncoderPin.resolve(name), "query"), TEXTS)
    assert_same_rows(IsCut(pin, "query"), ["a " * n for n in (*range(252, 258), *range(506, 513))])


def test_a_cross_encoder_gives_the_same_logits():
    pairs = list(pairwise(TEXTS))
    assert_same_rows(ScorePairs(ModelPin.resolve(CROSS_ENCODER)), pairs, tolerance=1e-4)


@pytest.mark.parametrize(
    ("file", "change", "is_lean"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "cls"}, True),
        ("sentence_bert_config.json", {"max_seq_length": 9}, True),
        ("1_Pooling/config.json", {"pooling_mode": "max"}, False),
        ("tokenizer_config.json", {"do_lower_case": False}, False),
        ("sentence_bert_config.json", {"processor_kwargs": {"model_max_length": 9}}, False),
        ("tokenizer.json", {"post_processor": None}, False),
        ("config.json", {"hidden_act": "relu"}, False),
    ],
)
def test_a_saved_models_settings_are_followed_or_left_to_the_library(
    tmp_path, file, change, is_lean
):
    general_model(EncoderPin.resolve(ENCODER), "cpu").save(str(tmp_path), create_model_card=False)
    (tmp_path / file).write_text(json.dumps(json.loads((tmp_path / file).read_text()) | change))
    task = Encode(EncoderPin.resolve(str(tmp_path)), "query")
    assert bool(LeanModel.of(task.pin)) == is_lean
    expected = task.apply(general_model(task.pin, "cpu"), TEXTS[:6])
    np.testing.assert_allclose(Pretrained().run(task, TEXTS[:6]), expected, atol=1e-5)


def test_another_architecture_is_left_to_the_library():
    assert LeanModel.of(EncoderPin.resolve(IMAGE_ENCODER)) is None


def test_ranking_a_text_imports_no_slow_library(text_folder):
    slow = {"transformers", "scipy", "sklearn", "pandas", "mlflow", "ray", "sqlalchemy"}
    program = (
        "import sys; from pickrank import Ranker; Ranker.load(sys.argv[1]).rank('a', ['b', 'c']);"
        f"print(sorted({slow} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, text_folder]).strip() == b"[]"
