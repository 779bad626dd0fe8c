"""What a server is started with, by the command line or by a Serve config."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field


class AppArguments(BaseModel):
    """The `args` of the application in a Serve config."""

    model_config = ConfigDict(extra="forbid")

    model: str | Annotated[list[str], Field(min_length=1)] = Field(
        description="A bundle folder, NAME, NAME@alias or NAME/VERSION, or a list of several."
    )
    min_replicas: int = Field(1, ge=1)
    max_replicas: int = Field(4, ge=1)
    min_encoders: int = Field(1, ge=0)
    max_encoders: int = Field(2, ge=1)
    encoder_gpus: float = Field(0, ge=0, description="For each encoder replica.")
    cpus: float = Field(1, ge=0, description="What each replica reserves.")
    downscale_seconds: float = Field(120, gt=0)
    no_auth: bool = Field(False, description="Allows a host beyond loopback without a key.")
    feedback: bool = False
    challenger_share: float = Field(0, ge=0, le=1)

    @property
    def models(self) -> list[str]:
        return [self.model] if isinstance(self.model, str) else list(dict.fromkeys(self.model))
