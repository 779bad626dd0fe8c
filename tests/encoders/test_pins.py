import pytest

import synthetic
from pickrank import InputError

pytestmark = pytest.mark.slow


def test_an_unknown_encoder_is_named(support, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="cannot find the model 'no/such-model'"):
        synthetic.plan(support, encoder="no/such-model")
