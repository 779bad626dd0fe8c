"""A training run from top to bottom: from a data set to a calibrated model.

`plan_training` does all that can find a fault in the data, and needs neither Ray nor MLflow. Only
then is a run started, in which `train_model` does the rest.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pickrank.data.bias_estimate import resolve_bias
from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Indices
from pickrank.data.dataset import Dataset, Subset
from pickrank.data.embedding import embed_catalogue, embed_lists
from pickrank.data.encoder_choice import choose_encoder, warn_of_language
from pickrank.data.feature_cleaning import FeatureCleaning
from pickrank.data.folds import hiding
from pickrank.data.histories import with_histories
from pickrank.data.holding import rewritten
from pickrank.data.ledger import HEADS, Ledger
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.data.mapping import map_shards
from pickrank.data.outline import Outline, marked
from pickrank.data.reservoir import SampleSize
from pickrank.data.shared_encoding import embedders_for
from pickrank.data.splits import SPLITS
from pickrank.data.survey import Survey
from pickrank.data.whole_catalogue import to_rank_whole
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.pins import EncoderPin
from pickrank.errors import InputError
from pickrank.model.manifest import Manifest
from pickrank.model.model import Model
from pickrank.nn.networks import Networks, Shapes
from pickrank.recipe import PROMPT_KEYS, Recipe
from pickrank.retrieval.index import CatalogueIndex
from pickrank.retrieval.retriever import Retriever
from pickrank.schema.records import ROLES
from pickrank.schema.replies import UNSAVED, ModelIdentity
from pickrank.settings import Limits
from pickrank.signals.base_ranker import BaseRanker
from pickrank.signals.featurise import fit_signals, signals_named, unmet_needs
from pickrank.signals.history import History
from pickrank.signals.pick_signal import PickSignal
from pickrank.signals.signal import Log, Signal
from pickrank.signals.together import Together
from pickrank.stored.checkpoint import with_one_head
from pickrank.system.progress import log, warn_of_bound
from pickrank.system.storage import Location
from pickrank.training.calibrate import calibrate
from pickrank.training.continuing import check_fixed_keys, warm_start
from pickrank.training.feature_choice import FeatureChoice, choose_features
from pickrank.training.fit_floor import fit_floor
from pickrank.training.fit_inputs import fit_novelty, with_adapter_ranges
from pickrank.training.initial_weights import initial_networks, with_logits
from pickrank.training.no_picks import NoPicks
from pickrank.training.retrieved_lists import Retrieval, lists_to_use
from pickrank.training.splitting import Splitting
from pickrank.training.stages import OnEpoch, Runner, TrainingJob
from pickrank.training.subsets import SAMPLE_OF_ALL, sample_sizes, subsets_and_samples

# A list in which retrieval missed every pick calibrates and tests, but has nothing for these.
_LEARNING = "heads", "watched"


@dataclass(frozen=True)
class Plan:
    """A run that is ready to start."""

    manifest: Manifest
    # The lists of each part in `Splitting.parts`, and for some a sample that fits in memory.
    subsets: Mapping[str, Subset]
    samples: Mapping[str, EmbeddedLists]
    # The out-of-fold and the test samples, with their share of the lists that have no pick.
    traffic: Mapping[str, EmbeddedLists]
    # How many lists are in no subset, because they offer no choice, and the no-picks among those.
    skipped: int
    no_picks: int
    catalogue: Catalogue | None
    ledger: Ledger
    parent: Model | None

    @property
    def sizes(self) -> dict[str, int]:
        return {split: len(self.subsets[split]) for split in SPLITS}

    @property
    def tested(self) -> EmbeddedLists:
        """The test lists, with their no-picks unless those leave no room for a pick."""
        traffic = self.traffic["test"]
        return traffic if traffic.offers_choice.any() else self.samples["test"]


def plan_training(
    name: str,
    dataset: Dataset,
    recipe: Recipe,
    parent: Model | None,
    embedder: Embedder,
    spill: Location,
    tuned: Manifest | None = None,
    resumes_one_head: bool = False,
) -> Plan:
    """Splits the lists, embeds them, and fits the signals. Large data lies in `spill` meanwhile.

    `tuned` gives a newly tuned encoder or base. A parent then lends only its splits, since its
    weights and tables were made for the model before. So does one that read a feature which is now
    left out. `resumes_one_head` says that the heads start from an older release's checkpoint.
    """
    next(dataset.with_choice())  # Raises if no list can teach anything.
    survey = Survey.of(dataset)
    is_used, retrieves = lists_to_use(survey), bool(survey.is_retrieved.any())
    given = tuned or (parent and parent.manifest)
    if tuned:
        features = FeatureChoice(tuned.left_out_features, tuned.spellings or {})
    else:
        features = choose_features(survey.picks, dataset.catalogue, recipe, parent)
    starts_anew = bool(tuned)
    if parent and not tuned:
        check_fixed_keys(recipe, parent.manifest)
        if starts_anew := not features.suits(parent):
            log.warning(f"The weights of {parent} were made for other features, so they start anew")
    # The lists are split as they were logged, which is how a later run will meet them.
    splitting = Splitting.of(
        dataset, survey, is_used, recipe, parent, starts_anew, bool(tuned) or resumes_one_head
    )
    parent = None if starts_anew else parent
    cleaning = FeatureCleaning(
        features.left_out, features.spellings, parent.manifest.known if parent else None
    )
    dataset = cleaning.dataset(dataset, spill / "cleaned")

    signals = parent.manifest.signals if parent else signals_named(recipe.signals)
    if retrieves or any(isinstance(signal, History) for signal in signals):
        dataset = with_histories(dataset, spill / "histories")

    if given:
        encoder, base = given.encoder, given.base
    else:
        encoder = choose_encoder(
            dataset, recipe.encoder, recipe.model_dump(include=set(PROMPT_KEYS))
        )
        base = BaseRanker.choose(recipe.base, dataset.info)
    if not tuned:
        warn_of_language(dataset, encoder, base.cross_encoder)
    embedded = embed_dataset(dataset, encoder, base, embedder, spill, parent.dim if parent else 0)
    picks = Outline.of(embedded.shards, list(map_shards(_with_choice, embedded.shards)))
    picks = replace(picks, shards=splitting.folds.shards(picks, splitting.head_folds))
    dim = parent.dim if parent else embedded.info.dim
    _check_dim("data", embedded.info.dim, dim)
    catalogue = None
    if dataset.catalogue:
        catalogue = embed_catalogue(dataset.catalogue, encoder, embedder, dim)
        _check_dim("catalogue", catalogue.contents.dim, dim)

    bias = resolve_bias(recipe.position_bias, dataset.shards)
    together = _together(signals, retrieves, catalogue, bool(parent))
    together = together and together.learn(Log(picks.shards, splitting.folds, bias, catalogue))
    index, retrieval, is_found = None, None, is_used
    if retrieves:
        catalogue = catalogue or to_rank_whole(catalogue)
        queries = picks.sample(SampleSize(1_000, 100_000)).queries
        has_queries = not queries.is_empty.all()
        index = CatalogueIndex.of(catalogue.current, queries.matrix() if has_queries else None)
        retrieval = Retrieval(Retriever(catalogue, index, together, has_queries), base, embedder)
        log.info(f"Retrieving candidates for {is_used.sum():,} lists; the picks of all are counted")
        picks, is_found = retrieval.of_all(embedded, picks, is_used, spill / "retrieved")
    sample = EmbeddedLists.of(picks.lists({"": picks.drawn(is_used, SAMPLE_OF_ALL)})[""]).offered()

    unmet = unmet_needs(picks.shards if retrieves else embedded.shards, [base, *signals])
    for needed in (base, *(signals if parent else ())):
        if needed.name in unmet:
            raise unmet[needed.name]
    # A continued model keeps its parent's signals, because its weights were made for them.
    signals = signals if parent else fit_signals(signals, sample, unmet)
    whole_log = Log(picks.shards, splitting.folds, bias, catalogue)
    learned = {s.name: together if isinstance(s, Together) else s.learn(whole_log) for s in signals}
    signals = tuple(filter(None, (learned | {Together.name: together}).values()))
    signal_dim = sum(signal.width for signal in signals)
    sizes = sample_sizes(dataset.info)
    is_tuned = bool(
        (encoder and encoder.tuned) or (base.cross_encoder and base.cross_encoder.tuned)
    )
    parts = splitting.parts(is_tuned, retrieves or any(isinstance(s, PickSignal) for s in signals))
    parts = {
        name: marks & (is_found if name in _LEARNING else is_used) for name, marks in parts.items()
    }
    if not parts["heads"].any():
        raise InputError("retrieval found none of the picks; give more lists, or the items' texts")
    subsets, samples, fingerprint = subsets_and_samples(picks, parts, sizes, signal_dim)

    def embed(lists: Lists) -> EmbeddedLists:
        embedded = base.with_scores(embed_lists(lists, encoder, embedder, dim), embedder)
        return retrieval(embedded) if retrieval else embedded

    traffic, no_picks = {part: hiding(samples[part], 0) for part in ("out_of_fold", "test")}, 0
    unpicked = replace(survey.no_picks, shards=dataset.shards), survey.no_pick_keys
    for part, lists in traffic.items() if recipe.no_pick else ():
        drawn = NoPicks.sample(*unpicked, splitting, sizes[part], test=part == "test")
        traffic[part], no_picks = drawn.added_to(lists, embed), no_picks + drawn.total

    shapes = Shapes(
        embedding_dim=dim, heads=HEADS, **recipe.model_dump(include=set(Shapes.model_fields))
    )
    manifest = Manifest(
        name=name,
        shapes=shapes,
        encoder=encoder,
        base=base if parent else base.fit(samples["held_out" if tuned else "train"]),
        signals=signals,
        index=index,
        left_out_features=features.left_out,
        spellings=features.spellings,
        takes_no_query=bool(
            sample.queries.is_empty.any() or (parent and parent.manifest.takes_no_query)
        ),
        recipe=recipe,
        data_fingerprint=fingerprint,
        splitter=splitting.splitter,
        position_bias=bias,
        fitted_until=splitting.fitted_until,
    )
    skipped = dataset.info.lists - len(splitting.splits)
    return Plan(
        manifest, subsets, samples, traffic, skipped, no_picks, catalogue, splitting.ledger, parent
    )


def train_model(
    plan: Plan, runner: Runner, report: OnEpoch = lambda *_: None, checkpoint: bytes | None = None
) -> Model:
    """Trains the heads and the adapters with `runner`, and then calibrates them."""
    manifest, samples = plan.manifest, plan.samples
    start = with_one_head(starting_networks(plan), checkpoint)
    trained = runner(TrainingJob(manifest, start, plan.subsets), report, checkpoint)
    _say_what_was_kept(trained.best_epochs["head"], manifest.recipe.epochs)

    novelty, own_examples = {}, {}
    for role in ROLES:
        fitted = fit_novelty(
            role, samples["train"], samples["held_out"], plan.parent, manifest.recipe.seed
        )
        novelty[role], own_examples[role] = fitted
    identity = ModelIdentity(name=manifest.name, version=UNSAVED)
    networks = with_adapter_ranges(trained.networks, samples["held_out"])
    model = Model(identity, manifest, networks, novelty, ledger=plan.ledger).with_manifest(
        best_epochs=trained.best_epochs,
        own_examples=own_examples,
    )
    model = model.with_manifest(floor=fit_floor(model, plan.traffic["out_of_fold"].with_choice()))
    return calibrated(model.with_catalogue(plan.catalogue, manifest.index), plan)


def calibrated(model: Model, plan: Plan) -> Model:
    """Calibrates a model that has the plan's signals, and leaves it only what serving needs."""
    log.info(f"Calibrating on {len(plan.traffic['out_of_fold']):,} lists, scored out of fold")
    lists = sum(plan.sizes.values()) + plan.no_picks
    model = calibrate(model, plan.traffic["out_of_fold"], lists, plan.traffic["test"])
    if plan.parent and plan.parent.calibration.no_pick and not model.calibration.no_pick:
        log.warning("Unlike its parent, the model has no `no_pick`; add lists with no pick")
    return model.with_signals(signal.for_serving() for signal in model.manifest.signals)


def starting_networks(plan: Plan) -> Networks:
    """Returns the parent's weights, or else heads that are logits on the signals."""
    manifest, samples = plan.manifest, plan.samples
    if plan.parent:
        start = warm_start(plan.parent, samples["heads"], manifest)
    else:
        start = initial_networks(manifest, samples["train"])
    return with_logits(start, manifest, samples["heads"]) if start.heads.is_base else start


def embed_dataset(
    dataset: Dataset,
    encoder: EncoderPin | None,
    base: BaseRanker,
    embedder: Embedder,
    spill: Location,
    dim: int,
) -> Dataset:
    """Returns shards with the model's vectors and its base's scores. Ready ones are not copied."""
    info = dataset.info
    is_ours = info.encoder == encoder or not (info.encoder or (encoder and encoder.tuned))
    if info.is_embedded and is_ours and not base.cross_encoder:
        return dataset
    embedders = embedders_for(dataset, embedder, encoder, base.cross_encoder)
    return rewritten(
        dataset, partial(_embedded, encoder, base, dim or dataset.dim), spill, embedders
    )


def _embedded(
    encoder: EncoderPin | None, base: BaseRanker, dim: int, lists: Lists, embedder: Embedder
) -> Lists:
    if not len(lists := lists.with_choice()):
        return lists
    return base.with_scores(embed_lists(lists, encoder, embedder, dim), embedder)


def _with_choice(lists: Lists) -> tuple[Indices, Indices]:
    return marked(lists, lists.offers_choice)


def _together(
    signals: Sequence[Signal], retrieves: bool, catalogue: Catalogue | None, is_continued: bool
) -> Together | None:
    """Returns the signal to learn, which retrieval needs even where the heads do not read it."""
    own = next((signal for signal in signals if isinstance(signal, Together)), None)
    if own and (retrieves or is_continued):
        return own.model_copy(update={"retrieves": retrieves or own.retrieves})
    if retrieves or len(catalogue or ()) > Limits.from_environment().candidates:
        return Together(retrieves=retrieves, is_input=False)
    return None


def _check_dim(what: str, length: int, dim: int) -> None:
    if length != dim:
        raise InputError(f"the {what}'s vectors have {length} numbers, not {dim}; use one encoder")


def _say_what_was_kept(epoch: int, most_epochs: int) -> None:
    if epoch and epoch == most_epochs:
        warn_of_bound("the heads", f"their last epoch was their best, so try more than {epoch}")
    elif epoch:
        log.info(f"The heads were best after epoch {epoch}, and are kept as they were then")
    elif most_epochs:
        log.info("The heads gained nothing on their folds, so they keep the order that they had")
