"""Running a pretrained model: encoding texts and images, and scoring pairs of texts."""

import math
import threading
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError

from pickrank.encoders.general import general_model
from pickrank.encoders.lean import LeanModel
from pickrank.encoders.parts import MAX_CHARACTERS, fits, fits_in_parts, parts_of
from pickrank.encoders.pins import DEFAULT_IMAGE_ENCODER, EncoderPin, ModelPin
from pickrank.errors import InputError, PickrankError, first_line
from pickrank.schema.images import Image
from pickrank.schema.records import Role
from pickrank.system.pacing import (
    LIGHT_SECONDS,
    between_slices,
    expect,
    light_seconds,
    paced,
    runs_within,
)

_IMAGES_PER_PASS = 16
_CHARACTERS_PER_TOKEN = 4
_OPERATIONS_PER_SECOND = 5e10
# In a server, other requests get their turn after this much.
_SLICE_CHARACTERS, _GPU_SLICE_CHARACTERS = 2_000, 64_000

# A row of float32 for each input: (n, k), or (n,) arrays if their lengths differ.
Rows = NDArray[Any]


class Pretrained:
    """Runs pretrained models in this process, and keeps the last few that it used.

    A subclass can run all but the quickest work elsewhere, through `_read` and `_run_slowly`.
    """

    def __init__(self, device: str = "cpu", keep: int = 4) -> None:
        self._device, self._keep = device, keep
        self._held: dict[ModelPin, Any] = {}
        self._used_at: dict[ModelPin, float] = {}
        self._loading = threading.Lock()
        # sentence-transformers changes its tokenizer's settings during a call.
        self._running = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker runs its own models, on its own device, and keeps them for its next task."""
        return _of_worker, ()

    def load(self, pin: ModelPin) -> Any:
        if pin not in (held := self._held):
            expect()
            with self._loading:
                if pin not in (held := self._held):
                    newest = sorted(held, key=self._used_at.__getitem__, reverse=True)[
                        : self._keep - 1
                    ]
                    held = {each: held[each] for each in newest} | {pin: self._read(pin)}
                    self._used_at = {each: self._used_at.get(each, 0) for each in held}
                    self._held = held
        self._used_at[pin] = time.monotonic()
        return held[pin]

    def run(self, task: "Task", inputs: Sequence[Any]) -> Rows:
        """Returns one row for each input."""
        model = self.load(task.pin)
        operations = model.network.operations if isinstance(model, LeanModel) else math.inf
        expect(seconds := expected_seconds(operations, inputs))
        if seconds <= LIGHT_SECONDS or light_seconds.get() is not None:
            return task.apply(model, inputs)
        most = _SLICE_CHARACTERS if self._device == "cpu" else _GPU_SLICE_CHARACTERS
        parts = runs_within(inputs, _size, most) if between_slices.get() else [inputs]
        return np.concatenate([self._run_slowly(task, model, part) for part in paced(parts)])

    def _read(self, pin: ModelPin) -> Any:
        with loading(pin):
            lean = LeanModel.of(pin) if self._device == "cpu" else None
            return lean or general_model(pin, self._device)

    def _run_slowly(self, task: "Task", model: Any, inputs: Sequence[Any]) -> Rows:
        if isinstance(model, LeanModel):
            return task.apply(model, inputs)
        # A lock has no queue, so this gives a thread that is waiting the time to take it.
        time.sleep(0.001)
        with self._running:
            return task.apply(model, inputs)


_worker_device: ContextVar[str] = ContextVar("worker_device", default="cpu")
_on_device = cache(Pretrained)


def work_on(device: str) -> None:
    """Sets the device of the models that this thread is sent from now on."""
    _worker_device.set(device)


def _of_worker() -> Pretrained:
    return _on_device(_worker_device.get())


@contextmanager
def loading(pin: ModelPin) -> Iterator[None]:
    """Checks that the model is the one that was pinned, and names it if the block fails."""
    pin.check_files()
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise PickrankError(f"cannot load {pin.name!r}: {first_line(error)}") from error


def expected_seconds(operations_per_token: float, inputs: Sequence[Any]) -> float:
    """Returns roughly how long one core takes for the inputs."""
    return (
        sum(map(_size, inputs))
        / _CHARACTERS_PER_TOKEN
        * operations_per_token
        / _OPERATIONS_PER_SECOND
    )


def as_read(task: "Task", value: Any) -> Any:
    """Returns an input without the part of its text that the task never reads."""
    if isinstance(task, ScorePairs):
        return value[0][:MAX_CHARACTERS], value[1][:MAX_CHARACTERS]
    if isinstance(task, IsCut):
        return value[: MAX_CHARACTERS + 1]
    return value[:MAX_CHARACTERS] if isinstance(task, Encode) and isinstance(value, str) else value


def _size(value: str | tuple[str, str] | Image) -> int:
    """Returns about the characters that a model reads of an input, with its special tokens."""
    if isinstance(value, Image):
        return _SLICE_CHARACTERS
    text = value if isinstance(value, str) else value[0] + value[1]
    # In many scripts, each character is a token.
    return 8 + min(len(text) * (1 if text.isascii() else 2), _SLICE_CHARACTERS)


@dataclass(frozen=True)
class Encode:
    """The task of turning texts and images into (n, d) unit vectors."""

    pin: EncoderPin
    role: Role

    def __post_init__(self) -> None:
        object.__setattr__(self, "pin", self.pin.for_role(self.role))

    def apply(self, model: Any, inputs: Sequence[str | Image]) -> Rows:
        texts = {n: as_read(self, v) for n, v in enumerate(inputs) if isinstance(v, str)}
        images = [(n, value) for n, value in enumerate(inputs) if isinstance(value, Image)]
        if images and (isinstance(model, LeanModel) or not model.supports("image")):
            raise InputError(f"{self.pin.name} reads no images; use {DEFAULT_IMAGE_ENCODER}")
        if isinstance(model, LeanModel):
            return model.run([self.pin.prompt(self.role) + text for text in texts.values()])
        encode = partial(model.encode, normalize_embeddings=True, show_progress_bar=False)
        if task := self.pin.task(self.role):
            encode = partial(encode, task=task)
        vectors = {}
        if texts:
            vectors = dict(zip(texts, encode(**self._text_arguments(model, texts)), strict=True))
        for start in range(0, len(images), _IMAGES_PER_PASS):
            part = dict(images[start : start + _IMAGES_PER_PASS])
            vectors |= zip(part, encode([image.decode() for image in part.values()]), strict=True)
        return np.array([vectors[n] for n in range(len(inputs))], np.float32)

    def _text_arguments(self, model: Any, texts: dict[int, str]) -> dict[str, Any]:
        arguments: dict[str, Any] = {
            "inputs": _as_text(model, texts.values()),
            "prompt": self.pin.prompt(self.role),
        }
        # SigLIP reads its last position, so any other padding makes a vector depend on its batch.
        if getattr(getattr(model, "config", None), "model_type", "").startswith("siglip"):
            arguments["processing_kwargs"] = {"text": {"padding": "max_length"}}
        return arguments


def _as_text(model: Any, texts: Iterable[str]) -> list[Any]:
    """Marks texts as such, or a model that reads images would open one that looks like a path."""
    return list(texts) if model.modalities == ["text"] else [{"text": text} for text in texts]


class EncodeParts(Encode):
    """The task of giving each text a row: its number of parts, and then each part's vector."""

    def apply(self, model: Any, inputs: Sequence[Any]) -> Rows:
        prompt = self.pin.prompt(self.role)
        parts = [parts_of(model, as_read(self, text), prompt) for text in inputs]
        vectors = super().apply(model, list(chain(*parts)))
        by_text = np.split(vectors, np.cumsum(list(map(len, parts)))[:-1])
        return np.fromiter((np.insert(own, 0, len(own)) for own in by_text), object)


@dataclass(frozen=True)
class ScorePairs:
    """The task of giving (query, candidate) pairs of texts a cross-encoder's (n, 1) logits.

    A long candidate gets the logit of its best part.
    """

    pin: ModelPin

    def apply(self, model: Any, inputs: Sequence[tuple[str, str]]) -> Rows:
        read = (as_read(self, pair) for pair in inputs)
        parts = [[(q, part) for part in parts_of(model, text, query=q)] for q, text in read]
        pairs, starts = list(chain(*parts)), np.cumsum([0, *map(len, parts)])[:-1]
        if isinstance(model, LeanModel):
            logits = model.run(pairs)
        else:
            logits = model.predict(pairs, activation_fn=lambda x: x, show_progress_bar=False)
        if logits.size != len(pairs):
            raise InputError(f"{self.pin.name} gives several scores a pair; choose a reranker")
        return np.maximum.reduceat(np.asarray(logits, np.float32).reshape(-1, 1), starts)


@dataclass(frozen=True)
class Excess:
    """The task of counting, (n, 1), the characters to cut from a text's start so that it fits."""

    pin: EncoderPin
    role: Role

    def apply(self, model: Any, inputs: Sequence[str]) -> Rows:
        def excess(text: str) -> int:
            def is_enough(cut: int) -> bool:
                return _is_read(model, self.pin, self.role, text[cut:])

            least = max(0, len(text) - MAX_CHARACTERS)
            if is_enough(least):
                return least
            return bisect_left(range(len(text)), True, least, key=is_enough)

        return np.array([[excess(text)] for text in inputs], np.float32)


@dataclass(frozen=True)
class IsCut:
    """The task of marking, (n, 1), the texts that the encoder does not read to their end."""

    pin: EncoderPin
    role: Role

    def apply(self, model: Any, inputs: Sequence[str]) -> Rows:
        marks = [not _is_read(model, self.pin, self.role, text) for text in inputs]
        return np.array(marks, np.float32)[:, None]


def _is_read(model: Any, pin: EncoderPin, role: Role, text: str) -> bool:
    """Whether the encoder reads the text to its end. Only a candidate is read in parts."""
    if len(text) > MAX_CHARACTERS:
        return False
    if fits(model, pin.prompt(role) + text):
        return True
    return role == "candidate" and fits_in_parts(model, text)


Task = Encode | ScorePairs | Excess | IsCut
