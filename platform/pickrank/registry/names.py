"""The ways to name a registered model."""

import re
from dataclasses import dataclass
from typing import Self

from pickrank.errors import InputError, quote

CHAMPION, CHALLENGER = "champion", "challenger"

_NAME = r"\w[\w.-]{0,127}"
_REFERENCE = re.compile(
    rf"(?:models:/)?(?P<name>{_NAME})(?:@(?P<alias>[\w-]+)|/(?P<version>[0-9]{{1,9}}|latest))?"
)


@dataclass(frozen=True)
class ModelReference:
    """A registered model's name, with the version that is meant or else an alias."""

    name: str
    version: str | None = None
    alias: str = CHAMPION

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads NAME, NAME@alias or NAME/VERSION, with or without `models:/` in front."""
        if not (match := _REFERENCE.fullmatch(text)):
            raise InputError(
                f"{quote(text, 200)} is neither a bundle folder nor a registered model; "
                "write NAME, NAME@alias or NAME/VERSION"
            )
        return cls(match["name"], match["version"], match["alias"] or CHAMPION)


def is_name(name: str) -> bool:
    return bool(re.fullmatch(_NAME, name))


def check_name(name: str) -> None:
    if not is_name(name):
        raise InputError(
            f"{quote(name)} cannot name a model; use up to 128 letters, digits, '_', '.' and '-'"
        )


def check_alias(alias: str) -> None:
    # MLflow keeps "latest" and "v1", "v2", … for itself.
    if not re.fullmatch(r"(?!(latest|v\d+)$)[\w-]{1,255}", alias, re.ASCII | re.IGNORECASE):
        raise InputError(f"{quote(alias)} cannot be an alias; use a word such as 'challenger'")
