"""A BERT with random weights and a log for it, so that tuning runs with no hub and no data."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

_KEYWORDS, _FILLERS = 12, 150
_WORDS = [f"w{number}" for number in range(2 * _KEYWORDS + _FILLERS)]


def save_bert(folder: Path, width: int = 32, layers: int = 2, reads_pairs: bool = False) -> str:
    """Saves an encoder, or a cross-encoder. 384 and 6 are the default encoder's sizes."""
    import transformers
    from sentence_transformers import SentenceTransformer

    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS]
    config = transformers.BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=max(width // 32, 2),
        intermediate_size=4 * width,
        num_labels=1,
        initializer_range=0.5 * width**-0.5,
    )
    kind = transformers.BertForSequenceClassification if reads_pairs else transformers.BertModel
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        kind(config).save_pretrained(folder)
    transformers.BertTokenizer({word: at for at, word in enumerate(vocabulary)}).save_pretrained(
        folder
    )
    if not reads_pairs:
        SentenceTransformer(str(folder), device="cpu").save(str(folder), create_model_card=False)
    return str(folder)


def keyword_log(count: int, seed: int = 0, words: int = 8) -> list[dict[str, Any]]:
    """One word of each query decides its pick, which shares no word with it. 5% are slips."""
    random, records = np.random.default_rng([seed, 3]), []
    for _ in range(count):
        shown = random.choice(_KEYWORDS, random.integers(3, 9), replace=False)
        wanted, picked = shown[0], random.choice(shown) if random.random() < 0.05 else shown[0]
        query = [_WORDS[wanted], *random.choice(_WORDS[-_FILLERS:], words - 1)]
        items = [{"id": f"c{n}", "text": _WORDS[_KEYWORDS + n]} for n in random.permutation(shown)]
        records.append(
            {
                "query": " ".join(random.permutation(query)),
                "candidates": items,
                "chosen": [f"c{picked}"],
            }
        )
    return records
