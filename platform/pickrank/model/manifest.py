"""The manifest: all that describes a model apart from its tensors."""

from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, PlainValidator

from pickrank.calibration.calibration import Calibration
from pickrank.data.columns import Column
from pickrank.data.feature_cleaning import KnownFeatures
from pickrank.data.position_bias import NO_BIAS, PositionBias
from pickrank.data.splits import Splitter
from pickrank.encoders.pins import EncoderPin, ModelPin
from pickrank.encoders.tuned import TunedWeights
from pickrank.errors import quote
from pickrank.model.rare_items import Floor
from pickrank.nn.networks import Shapes
from pickrank.recipe import Recipe
from pickrank.retrieval.index import CatalogueIndex
from pickrank.schema.records import Role
from pickrank.signals import SIGNALS
from pickrank.signals.base_ranker import BaseRanker
from pickrank.signals.feature_columns import Feature
from pickrank.signals.field_values import Fields
from pickrank.signals.history import History
from pickrank.signals.signal import Signal

AnySignal = TypeVar("AnySignal", bound=Signal)


def _signal_to_json(signal: Signal) -> dict[str, Any]:
    return {"name": signal.name, "fitted": signal.model_dump()}


def _signal_from_json(stored: Any) -> Signal:
    if isinstance(stored, Signal):
        return stored
    match stored:
        case {"name": name, "fitted": fitted}:
            for signal in SIGNALS:
                if signal.name == name:
                    return signal.model_validate(fitted)
            raise ValueError(f"this pickrank has no signal {quote(name)}; upgrade pickrank")
    raise ValueError("must have a `name`, and what was `fitted`")


def _known_keys(recipe: Any) -> Any:
    """Drops the keys that a later pickrank added. They only say how the model was trained."""
    if isinstance(recipe, dict):
        return {key: value for key, value in recipe.items() if key in Recipe.model_fields}
    return recipe


StoredSignal = Annotated[
    Signal, PlainValidator(_signal_from_json), PlainSerializer(_signal_to_json)
]


class Manifest(BaseModel):
    """How a model was made, and how it reads a list. A bundle stores it as `bundle.json`."""

    model_config = ConfigDict(frozen=True)

    name: str
    shapes: Shapes
    # None for a model that was trained on ready vectors.
    encoder: EncoderPin | None
    base: BaseRanker
    # The inputs of the heads beside the two vectors, in the order of their first layer's columns.
    signals: tuple[StoredSignal, ...]
    # The features that give the pick away, and the spelling of each category and tag. A bundle
    # from before format 6 has no spellings.
    left_out_features: tuple[str, ...] = ()
    spellings: dict[str, list[str]] | None = None
    # Whether training had lists with no query, or with only its features.
    takes_no_query: bool = False
    # Whether nobody gave it a catalogue, so that a retired item is back once a log has it again.
    has_items_of_logs: bool = False
    floor: Floor | None = None
    # Of the catalogue, if requests retrieve from it.
    index: CatalogueIndex | None = None
    calibration: Calibration = Calibration()
    recipe: Annotated[Recipe, BeforeValidator(_known_keys)]
    data_fingerprint: str
    splitter: Splitter = Splitter()
    # What the recipe's `position_bias` came to.
    position_bias: PositionBias = NO_BIAS
    # The newest list that this model or a parent was fitted on, in seconds since 1970.
    fitted_until: float | None = None
    # How many of the novelty examples, from the first on, come from this run's data and not from a
    # parent's. Where nothing is said, all do.
    own_examples: dict[Role, int] = {}
    # The epoch that each stage kept. At 0, the weights are those that training started from.
    best_epochs: dict[str, int] = {}

    @property
    def signal_dim(self) -> int:
        """F, the number of columns in a batch's signals."""
        return sum(signal.width for signal in self.signals)

    def signal(self, kind: type[AnySignal]) -> AnySignal | None:
        """Returns the model's signal of that class, if it has one."""
        return next((signal for signal in self.signals if isinstance(signal, kind)), None)

    @property
    def tunable(self) -> ModelPin | None:
        """The pretrained model behind the base's scores, which is the one that tuning changes."""
        return self.encoder if self.base.kind == "cosine" else self.base.cross_encoder

    @property
    def tuned(self) -> TunedWeights | None:
        return self.tunable.tuned if self.tunable else None

    def with_weights(self, tuned: TunedWeights) -> Self:
        """Returns it with those weights in its `tunable` model."""
        assert self.tunable is not None
        pin = self.tunable.with_weights(tuned)
        if self.base.cross_encoder:
            return self.model_copy(
                update={"base": self.base.model_copy(update={"cross_encoder": pin})}
            )
        return self.model_copy(update={"encoder": pin})

    @property
    def features(self) -> tuple[Feature, ...]:
        """The features that it reads, of candidates and then of queries."""
        fields = self.signal(Fields) or Fields()
        return fields.of_candidate + fields.of_query

    @property
    def known(self) -> KnownFeatures:
        return (self.signal(Fields) or Fields()).known

    @property
    def feature_names(self) -> set[str]:
        return {feature.name for feature in self.features}

    @property
    def is_tabular(self) -> bool:
        """Whether it reads features or histories, which then matter more than the vectors do."""
        return bool(self.signal(Fields) or self.signal(History))

    @property
    def needs(self) -> list[Column[Any]]:
        """The columns that a request must have for this model."""
        needed = [column for signal in (self.base, *self.signals) for column in signal.needs]
        return list(dict.fromkeys(needed))
