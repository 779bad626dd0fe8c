"""A training run from top to bottom: from a data set to a calibrated model.

`plan_training` does all that can find a fault in the data, and needs neither Ray nor MLflow. Only
then is a run started, in which `train_model` does the rest.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from pickrank.data.bias_estimate import resolve_bias
from pickrank.data.catalogue import Catalogue
from pickrank.data.dataset import Dataset, Subset
from pickrank.data.embedding import embed_catalogue, embed_lists
from pickrank.data.encoder_choice import choose_encoder, warn_of_language
from pickrank.data.feature_cleaning import FeatureCleaning
from pickrank.data.folds import PARENTS, hiding
from pickrank.data.histories import with_histories
from pickrank.data.holding import hold_shards
from pickrank.data.ledger import Ledger
from pickrank.data.lists import EmbeddedLists
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.pins import EncoderPin, ModelPin
from pickrank.errors import InputError
from pickrank.model.manifest import Manifest
from pickrank.model.model import Model
from pickrank.nn.head import ResidualHead
from pickrank.nn.networks import Networks, Shapes
from pickrank.recipe import PROMPT_KEYS, Recipe
from pickrank.schema.records import ROLES
from pickrank.schema.replies import UNSAVED, ModelIdentity
from pickrank.signals.base_ranker import BaseRanker
from pickrank.signals.featurise import check_needs, fit_signals, signals_named
from pickrank.signals.history import History
from pickrank.signals.signal import Log
from pickrank.system.progress import log, warn_of_bound
from pickrank.system.storage import Location
from pickrank.training.calibrate import calibrate, with_adapter_ranges
from pickrank.training.continuing import check_fixed_keys, warm_start
from pickrank.training.feature_choice import FeatureChoice, choose_features
from pickrank.training.fit_decisions import with_least_cosine, with_promise, with_relevance
from pickrank.training.fit_novelty import fit_novelty
from pickrank.training.initial_weights import initial_networks, with_logit
from pickrank.training.no_picks import NoPicks
from pickrank.training.parent_calibration import lists_to_borrow, with_parents_calibration
from pickrank.training.splitting import Splitting
from pickrank.training.stages import OnEpoch, Runner, TrainingJob
from pickrank.training.subsets import sample_of_all, sample_sizes, subsets_and_samples

# Has other processes compute what an encoder and a cross-encoder give for a data set.
FillCache = Callable[[Dataset, EncoderPin | None, ModelPin | None], None]


@dataclass(frozen=True)
class Plan:
    """A run that is ready to start."""

    manifest: Manifest
    # Each split's lists, and a sample of them that fits in memory.
    subsets: Mapping[str, Subset]
    samples: Mapping[str, EmbeddedLists]
    # The samples with their share of the lists in which nothing was picked.
    traffic: Mapping[str, EmbeddedLists]
    # How many lists are in no subset, because they offer no choice, and the no-picks among those.
    skipped: int
    no_picks: int
    catalogue: Catalogue | None
    ledger: Ledger
    parent: Model | None
    # Whether the base describes the training lists as it would new ones. A tuned one is far too
    # good on those that tuned it.
    are_out_of_fold: bool

    @property
    def sizes(self) -> dict[str, int]:
        return {split: len(subset) for split, subset in self.subsets.items()}

    @property
    def fitting_split(self) -> str:
        """The split that the small regressions are fitted on."""
        return "train" if self.are_out_of_fold or not self.samples["validation"] else "validation"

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
    fill_cache: FillCache | None = None,
) -> Plan:
    """Splits the lists, embeds them, and fits the signals. Large data lies in `spill` meanwhile.

    `tuned` gives a newly tuned encoder or base. A parent then lends only its splits, since its
    weights and tables were made for the model before. So does one that read a feature which is now
    left out.
    """
    next(dataset.with_choice())  # Raises if no list can teach anything.
    given = tuned or (parent and parent.manifest)
    if tuned:
        features = FeatureChoice(tuned.left_out_features, tuned.spellings or {})
    else:
        features = choose_features(dataset, recipe, parent)
    starts_anew = bool(tuned)
    if parent and not tuned:
        check_fixed_keys(recipe, parent.manifest)
        if starts_anew := not features.suits(parent):
            log.warning(f"The weights of {parent} were made for other features, so they start anew")
    # The lists are split as they were logged, which is how a later run will meet them.
    splitting = Splitting.of(dataset, recipe, parent, is_repeat=starts_anew)
    parent = None if starts_anew else parent
    cleaning = FeatureCleaning(features.left_out, features.spellings)
    dataset = cleaning.dataset(dataset, spill / "cleaned")

    signals = parent.manifest.signals if parent else signals_named(recipe.signals)
    if any(isinstance(signal, History) for signal in signals):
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
    if fill_cache and (encoder or base.cross_encoder):
        fill_cache(dataset, encoder, base.cross_encoder)
    embedded = embed_dataset(dataset, encoder, base, embedder, spill, parent.dim if parent else 0)
    embedded = replace(embedded, shards=splitting.folds.shards(embedded))
    sample = sample_of_all(embedded)
    dim = parent.dim if parent else sample.dim
    _check_dim("data", sample.dim, dim)
    catalogue = None
    if dataset.catalogue:
        catalogue = embed_catalogue(dataset.catalogue, encoder, embedder, dim)
        _check_dim("catalogue", catalogue.contents.dim, dim)

    check_needs(embedded, [base, *(signals if parent else ())])
    # A continued model keeps its parent's signals, because its weights were made for them.
    signals = signals if parent else fit_signals(signals, sample, embedded)
    bias = resolve_bias(recipe.position_bias, dataset)
    whole_log = Log(embedded.shards, splitting.folds, bias, catalogue)
    signals = tuple(signal.learn(whole_log) for signal in signals)
    signal_dim = sum(signal.width for signal in signals)
    sizes = sample_sizes(dataset.info)
    subsets, samples, fingerprint = subsets_and_samples(
        embedded, splitting.splits, sizes, signal_dim
    )
    traffic, no_picks = {split: _like_requests(lists) for split, lists in samples.items()}, 0
    if recipe.no_pick:
        drawn = NoPicks.sample(dataset, splitting, sizes)
        no_picks = sum(drawn.totals.values())
        traffic = drawn.added_to(
            traffic,
            subsets,
            lambda lists: base.with_scores(embed_lists(lists, encoder, embedder, dim), embedder),
        )

    shapes = Shapes(embedding_dim=dim, **recipe.model_dump(include=set(Shapes.model_fields)))
    manifest = Manifest(
        name=name,
        shapes=shapes,
        encoder=encoder,
        base=base if parent else base.fit(samples["validation" if tuned else "train"]),
        signals=signals,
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
    ledger = splitting.ledger
    are_new = not manifest.tuned or splitting.folds.adds_to_parent
    return Plan(
        manifest, subsets, samples, traffic, skipped, no_picks, catalogue, ledger, parent, are_new
    )


def train_model(
    plan: Plan, runner: Runner, report: OnEpoch = lambda *_: None, checkpoint: bytes | None = None
) -> Model:
    """Trains the head and the adapters with `runner`, and then calibrates them."""
    manifest, parent, samples = plan.manifest, plan.parent, plan.samples
    job = TrainingJob(
        manifest, starting_networks(plan), plan.subsets["train"], plan.subsets["validation"]
    )
    trained = runner(job, report, checkpoint)
    networks, best_epochs = trained.networks, trained.best_epochs
    is_parents = bool(
        parent
        and not best_epochs["head"]
        and (networks.head.is_base or not parent.networks.head.is_base)
    )
    _say_what_was_kept(plan, networks.head, best_epochs["head"], is_parents)
    if parent and is_parents:
        # Its own head, and not the shrunk one that training started from.
        networks.head = parent.networks.head

    held_out = EmbeddedLists.joined(
        [samples[s] for s in ("validation", "temperature", "conformal")]
    )
    novelty, own_examples = {}, {}
    for role in ROLES:
        fitted = fit_novelty(role, samples["train"], held_out, parent, manifest.recipe.seed)
        novelty[role], own_examples[role] = fitted
    found = {"best_epochs": best_epochs, "own_examples": own_examples}
    identity = ModelIdentity(name=manifest.name, version=UNSAVED)
    model = Model(
        identity, manifest.model_copy(update=found), networks, novelty, ledger=plan.ledger
    )
    model = _calibrate(model, plan, is_parents)
    return model.with_signals(signal.for_serving() for signal in manifest.signals)


def starting_networks(plan: Plan) -> Networks:
    """Returns the parent's weights, or else a head that is the logit on the signals."""
    manifest, fitting = plan.manifest, plan.samples[plan.fitting_split]
    if plan.parent:
        start = warm_start(plan.parent, fitting, manifest)
    else:
        start = initial_networks(manifest, plan.samples["train"])
    return with_logit(start, manifest, fitting) if start.head.is_base else start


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
    embedded = (
        embed_lists(lists, encoder, embedder, dim or dataset.dim) for lists in dataset.with_choice()
    )
    return hold_shards((base.with_scores(lists, embedder) for lists in embedded), spill, None)


def _like_requests(lists: EmbeddedLists) -> EmbeddedLists:
    """Hides no item, and leaves out a parent's lists, which see an empty table of picks."""
    is_own = lists.folds != PARENTS
    return hiding(lists.where(is_own) if is_own.any() else lists, 0)


def _check_dim(what: str, length: int, dim: int) -> None:
    if length != dim:
        raise InputError(f"the {what}'s vectors have {length} numbers, not {dim}; use one encoder")


def _say_what_was_kept(plan: Plan, head: ResidualHead, epoch: int, is_parents: bool) -> None:
    if not epoch and not is_parents and not head.is_base:
        log.info(
            "The trained network is no better than a weighted sum of the signals, so that is used"
        )
    elif not epoch:
        log.warning(
            f"Training gained no more than noise on {plan.sizes['validation']:,} validation lists, "
            f"so the model keeps the order of {'its parent' if plan.parent else 'the base'}"
        )
    elif epoch == plan.manifest.recipe.epochs:
        warn_of_bound("the head", f"its last epoch was its best, so try more than {epoch}")
    else:
        log.info(f"The head was best after epoch {epoch}, and is kept as it was then")


def _calibrate(model: Model, plan: Plan, has_parents_head: bool) -> Model:
    samples, parent = plan.samples, plan.parent
    own = len(samples["conformal"])
    borrowed = lists_to_borrow(own, len(parent.shortlister)) if parent else 0
    if parent and borrowed > own and has_parents_head:
        log.info("The model keeps its parent's calibration, which rests on far more lists")
        return with_parents_calibration(model, parent).with_catalogue(plan.catalogue)

    log.info("Calibrating" + (", with help from the parent's calibration" if borrowed else ""))
    # A few weights hardly fit noise, so the lists that they were fitted on can calibrate them.
    is_linear = model.networks.head.is_linear and plan.are_out_of_fold
    model = calibrate(
        with_adapter_ranges(model, samples["validation"]).with_catalogue(plan.catalogue),
        for_temperature=samples["temperature"],
        for_shortlist=samples["conformal"],
        spare=_like_requests(samples["train"]) if is_linear else None,
        validation=samples["validation"],
        parent=parent,
    )
    model = with_decisions(model, plan)
    if parent and parent.calibration.no_pick and not model.calibration.no_pick:
        log.warning("Unlike its parent, the model has no `no_pick`; add lists with no pick")
    return model


def with_decisions(model: Model, plan: Plan) -> Model:
    """Fits relevance, `no_pick` and the promise of a calibrated model."""
    traffic, fitting = plan.traffic, plan.traffic[plan.fitting_split]
    is_linear = model.networks.head.is_linear and plan.are_out_of_fold
    held_out = EmbeddedLists.joined([traffic["validation"], traffic["temperature"]])
    return with_promise(
        with_relevance(with_least_cosine(model, fitting), fitting, held_out),
        reserved=traffic["conformal"],
        held_out=held_out if plan.are_out_of_fold else traffic["temperature"],
        out_of_fold=traffic["train"] if is_linear else None,
        source_lists=sum(plan.sizes.values()) + plan.no_picks,
    )
