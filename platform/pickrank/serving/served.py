"""The models of one server, by their names. One that does not load is tried again."""

import threading
from collections.abc import Callable, Sequence

from pickrank.errors import InputError, PickrankError, first_line, quote, suggest
from pickrank.registry.names import ModelReference
from pickrank.serving.hot_swap import LiveModels
from pickrank.stored.bundle import is_bundle_folder
from pickrank.system.progress import log

_RETRY_SECONDS = 5


class NotServedError(InputError):
    """A request names a model, or an item, that the server does not have."""


class Served:
    """Holds a `LiveModels` for each reference. The first is for requests that name no model."""

    def __init__(self, references: Sequence[str], load: Callable[[str], LiveModels]) -> None:
        self._references, self._load = references, load
        self._loaded: dict[str, LiveModels] = {}
        self._errors: dict[str, PickrankError] = {}
        self._is_closed = threading.Event()
        self._load_the_rest()
        if not self._loaded:
            raise self._errors[references[0]]
        if len(set(names := self.names)) < len(names):
            self.close()
            raise InputError(
                "two of the models have one name, so a request could not tell them apart"
            )
        # Any of them will do for what is not about one model, such as the metrics.
        self.any = next(iter(self._loaded.values()))
        threading.Thread(target=self._retry, daemon=True).start()

    @property
    def names(self) -> list[str]:
        return list(map(self._name_of, self._references))

    @property
    def loaded(self) -> list[LiveModels]:
        return [self._loaded[each] for each in self._references if each in self._loaded]

    @property
    def problems(self) -> list[str]:
        unloaded = [first_line(error) for error in self._errors.copy().values()]
        return [*(problem for each in self.loaded for problem in each.problems), *unloaded]

    def named(self, name: str | None, is_lenient: bool = False) -> LiveModels:
        """With `is_lenient`, a server of one model takes any name, as some must send one."""
        reference = self._references[0]
        if name is not None and not (is_lenient and len(self._references) == 1):
            if name not in (names := self.names):
                raise NotServedError(
                    f"this server has no model {quote(name)}; {suggest(name, names)}"
                )
            reference = self._references[names.index(name)]
        if reference not in self._loaded:
            raise PickrankError(
                f"the model {quote(self._name_of(reference))} has not loaded; the log says why"
            )
        return self._loaded[reference]

    def close(self) -> None:
        self._is_closed.set()
        for each in self.loaded:
            each.close()

    def _name_of(self, reference: str) -> str:
        if reference in self._loaded:
            return self._loaded[reference].main.identity.name
        try:
            return (
                reference if is_bundle_folder(reference) else ModelReference.parse(reference).name
            )
        except PickrankError:
            return reference

    def _load_the_rest(self) -> None:
        for reference in (each for each in self._references if each not in self._loaded):
            try:
                self._loaded[reference] = self._load(reference)
                self._errors.pop(reference, None)
            except PickrankError as error:
                if reference not in self._errors and len(self._references) > 1:
                    log.error(f"{reference} is not served for now: {first_line(error)}")
                self._errors[reference] = error

    def _retry(self) -> None:
        while self._errors and not self._is_closed.wait(_RETRY_SECONDS):
            self._load_the_rest()
