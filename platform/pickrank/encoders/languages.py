"""Which language some texts are in, and whether a pretrained model can read it."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import groupby
from typing import Any, Self

from tokenizers import Tokenizer

from pickrank.encoders.pins import DEFAULT_IMAGE_ENCODER, MULTILINGUAL_ENCODER, ModelPin

# A share of texts that is worth another encoder, and the fewest texts that can show it.
_SHARE, _FEWEST = 0.1, 3
# A text is unlike English if some language is this many times as likely.
_ODDS = 30
# Short queries are seldom clearly of a language, so it is enough if many agree on a likely one.
_CLEAR, _LIKELY, _AGREEING = 0.5, 0.25, 1 / 3
# Codes, filler text and terse English are taken for these: no language, Latin and Nigerian Pidgin.
_AS_ENGLISH = {"en", "zxx", "la", "pcm"}
# In UTF-8, a word of two Chinese or three Cyrillic letters. A lone Greek one is only a symbol.
_WORD_BYTES = 6
_MOST_UNKNOWN_TOKENS = 0.2
# The sizes of the English vocabularies of BERT, cased BERT, MPNet, RoBERTa and ModernBERT.
_ENGLISH_VOCABULARIES = {30_522, 28_996, 30_527, 50_265, 50_368}
# What the multilingual encoder was trained on, with the close relatives that pass for those.
_MULTILINGUAL = (
    "ar ary arz bg bs ca cs da de el es et fa fi fr gl gu he hi hr hu hy id it ja ka ko ku lt lv "
    "mk mn mr ms my nl nn no pl pt ro ru sk sl sq sr sv th tr uk ur vi wuu yue zh"
)


@dataclass(frozen=True)
class ForeignTexts:
    """The texts of a sample that are not in English."""

    texts: tuple[str, ...]

    @classmethod
    def among(cls, sample: Sequence[str]) -> Self | None:
        """Returns None if they are few, or if they are names and codes more than any language."""
        unlike = [text for text in sample if _guess(text)]
        guesses = list(filter(None, map(_guess, unlike)))
        clear = sum(chance > _CLEAR for _, chance in guesses)
        votes = Counter(language for language, chance in guesses if chance > _LIKELY)
        agreeing = max(votes.values(), default=0)
        is_language = clear >= _SHARE * len(unlike) or agreeing >= _AGREEING * len(unlike)
        enough = max(_SHARE * len(sample), min(_FEWEST, len(sample)), 1)
        return cls(tuple(unlike)) if len(unlike) >= enough and is_language else None

    @property
    def language(self) -> str:
        """The ISO 639 code of the language that most of them are in."""
        return str(_identifier().classify(" ".join(self.texts))[0])

    def misfit(self, pin: ModelPin) -> str | None:
        """Says why the model does not suit these texts, as far as its files tell."""
        vocabulary = (pin.json_file("config.json") or {}).get("vocab_size")
        if vocabulary in _ENGLISH_VOCABULARIES or pin.name == DEFAULT_IMAGE_ENCODER:
            return f"{pin.name} is made for English, but texts are in '{self.language}'"
        if (share := self._unknown_share(pin)) > _MOST_UNKNOWN_TOKENS:
            return f"{pin.name} does not know {share:.0%} of the tokens of the non-English texts"
        if pin.name == MULTILINGUAL_ENCODER and self.language not in _MULTILINGUAL.split():
            return f"{pin.name} was not trained on the texts' language, '{self.language}'"
        return None

    def _unknown_share(self, pin: ModelPin) -> float:
        if not (path := pin.file("tokenizer.json")):
            return 0
        tokenizer = Tokenizer.from_file(str(path))
        tokenizer.no_padding()
        unknown = {tokenizer.token_to_id(token) for token in ("[UNK]", "<unk>")}
        encodings = tokenizer.encode_batch(list(self.texts), add_special_tokens=False)
        ids = [id_ for encoding in encodings for id_ in encoding.ids]
        return sum(id_ in unknown for id_ in ids) / max(len(ids), 1)


@lru_cache(maxsize=1_024)
def _guess(text: str) -> tuple[str, float] | None:
    """Returns a text's likeliest language and its chance, or None if it may be English."""
    runs = ["".join(run) for is_other, run in groupby(text, _is_of_other_script) if is_other]
    # One word is enough, as brands and models in Latin letters may fill most of a title.
    has_word = any(len(run.encode()) >= _WORD_BYTES for run in runs)
    if has_word or 2 * sum(map(len, runs)) > sum(map(str.isalpha, text)):
        return "another script", 1
    chances = dict(_identifier().rank(text))
    language, chance = next(iter(chances.items()))
    is_unlike = language not in _AS_ENGLISH and chance > _ODDS * chances["en"]
    return (language, chance) if is_unlike else None


def _is_of_other_script(character: str) -> bool:
    return character.isalpha() and "LATIN" not in unicodedata.name(character, "")


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
