"""Moves a model's aliases, one writer at a time, and remembers where they were."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow import MlflowClient

from pickrank.errors import InputError
from pickrank.registry import tracking
from pickrank.registry.locks import alias_lock
from pickrank.registry.names import CHALLENGER, CHAMPION

# A tag's value is bounded, at 5,000 characters on some stores.
_HISTORY_LENGTH = 300


class Aliases:
    """The aliases of one registered model.

    Each alias's history, which is the versions that it has named with the oldest first, is kept in
    a tag of the model, so that a move can be rolled back.
    """

    def __init__(self, client: MlflowClient, name: str) -> None:
        self._client = client
        self._name = name

    def move(self, alias: str, version: str, unless_changed: dict[str, str | None]) -> bool:
        """Points the alias at the version, and returns whether it did.

        `unless_changed` maps aliases to the versions that the caller last saw them name. If one of
        them has changed since, nothing moves.
        """
        with self._locked():
            for other, expected in unless_changed.items():
                if self._version_of(other) != expected:
                    return False
            _, history = self._state(alias)
            self._write(alias, _ending_with(history, version))
            # A promoted challenger is withdrawn. Otherwise it would get its share of the traffic
            # back when it is rolled back, or replaced, as the champion.
            if alias == CHAMPION and self._version_of(CHALLENGER) == version:
                self._write(CHALLENGER, [])
        return True

    def roll_back(self, alias: str) -> tuple[str, str | None]:
        """Moves the alias back to the latest earlier version that still exists.

        Returns the version that the alias left, and the one that it names now. A challenger has no
        earlier version to return to: it is withdrawn, and then names None.
        """
        with self._locked():
            current, history = self._state(alias)
            if alias == CHALLENGER and current:
                self._write(alias, [])
                return current, None
            while history and (history[-1] == current or not self._exists(history[-1])):
                history.pop()
            if not current or not history:
                raise InputError(
                    f"{self._name} has no earlier {alias} to return to; `pickrank models "
                    f"{self._name}` lists its versions, and `pickrank promote` moves the alias"
                )
            self._write(alias, history)
        return current, history[-1]

    def _state(self, alias: str) -> tuple[str | None, list[str]]:
        """Returns the alias's version, and its history up to and including that version.

        The stored history may lack that version, as someone may have moved the alias in MLflow.
        """
        model = self._client.get_registered_model(self._name)
        history = json.loads(model.tags.get(f"pickrank.history.{alias}", "[]"))
        current = str(model.aliases[alias]) if alias in model.aliases else None
        if current:
            history = _ending_with(history, current)
        return current, history

    def _version_of(self, alias: str) -> str | None:
        version, _ = self._state(alias)
        return version

    def _write(self, alias: str, history: list[str]) -> None:
        """Stores the history, and points the alias at its last version. An empty one removes it."""
        if history:
            self._client.set_registered_model_alias(self._name, alias, history[-1])
        else:
            self._client.delete_registered_model_alias(self._name, alias)
        kept = json.dumps(history[-_HISTORY_LENGTH:])
        self._client.set_registered_model_tag(self._name, f"pickrank.history.{alias}", kept)

    def _exists(self, version: str) -> bool:
        with tracking.unless_it_is_missing():
            self._client.get_model_version(self._name, version)
            return True
        return False

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with tracking.mlflow_errors(), alias_lock(self._client, self._name):
            yield


def _ending_with(history: list[str], version: str) -> list[str]:
    """Returns the history with the version added, unless that is already its last."""
    return history if history[-1:] == [version] else [*history, version]
