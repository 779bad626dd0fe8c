"""From a request to its reply. Python, the command line, HTTP and MLflow all answer here."""

import json
from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import objects
from pickrank.data.item_lists import HISTORY_LENGTH
from pickrank.data.lists import RETRIEVED, EmbeddedLists, Lists
from pickrank.data.packing import catalogue_rows, one_list
from pickrank.data.whole_catalogue import USUAL_RETRIEVED, to_rank_whole, to_retrieve, written_out
from pickrank.encoders.embedder import as_matrix
from pickrank.encoders.parts import MAX_TOKENS
from pickrank.encoders.pretrained import IsCut
from pickrank.errors import InputError, quote
from pickrank.model.decisions import decide
from pickrank.model.loose_features import with_loose_features
from pickrank.model.model import Model
from pickrank.model.ranking import Ranking
from pickrank.schema.records import IdsAlone, ShownList
from pickrank.schema.replies import Decision, RankReply, Uncertainty, new_request_id
from pickrank.schema.requests import DEFAULT_SAMPLES, RankOptions, RankRequest
from pickrank.schema.wishes import Wishes
from pickrank.settings import Limits
from pickrank.signals.field_values import Fields, unknown_features

_CANDIDATES_AT_A_TIME = 8_192
_USUAL_LENGTH = 32
_NOTHING = "no item is left by the request's `filter`, `exclude` and history"
_STALE = "the model has learned since it was calibrated, so these numbers are only rough"


class Answers(NamedTuple):
    """The replies to some requests, with the lists and the ranking that they come from."""

    lists: EmbeddedLists
    ranking: Ranking
    replies: list[RankReply]


def answer(model: Model, request: RankRequest, limits: Limits) -> RankReply:
    """Ranks one request."""
    request = with_loose_features(model, request)
    return answer_together(model, [request], [as_lists(model, request, limits)], limits).replies[0]


def answer_all(model: Model, requests: Sequence[RankRequest], limits: Limits) -> list[RankReply]:
    """Ranks requests that have the same options, as batches. An error says which was at fault."""
    replies: list[RankReply] = []
    lengths = (usual_length(model, request) for request in requests)
    at_a_time = 1 + _CANDIDATES_AT_A_TIME // max([_USUAL_LENGTH, *lengths])
    for start in range(0, len(requests), at_a_time):
        some = requests[start : start + at_a_time]
        try:
            some = [with_loose_features(model, request) for request in some]
            each = [as_lists(model, request, limits) for request in some]
            replies += answer_together(model, some, each, limits).replies
        except InputError:
            for number, request in enumerate(some, start):
                try:
                    answer(model, request, limits)
                except InputError as error:
                    raise InputError(f"requests[{number}]: {error}") from error
            raise
    return replies


def usual_length(model: Model, request: RankRequest) -> int:
    """Returns about how many candidates a request will have."""
    if request.candidates or not model.retrieves:
        return len(request.candidates or model.catalogue or ())
    return max(USUAL_RETRIEVED, request.top_n or min(len(model.catalogue or ()), 2_000))


def answer_together(
    model: Model,
    requests: Sequence[RankRequest],
    each: Sequence[Lists],
    limits: Limits,
    by_relevance: bool = False,
) -> Answers:
    """Embeds and ranks requests that have the same options, as one batch. `each` has their lists.

    With `by_relevance` the results are in the order of their relevance, and always have one.
    """
    lists = model.embed(Lists.joined(each), requests[0].top_n)
    ranking = rank_within_limits(model, lists, requests[0], limits)
    ranking = ranking.by_relevance() if by_relevance else ranking
    replies = [
        make_reply(
            model, lists, ranking, request, row, request.notes + notes_on(model, own), by_relevance
        )
        for row, (request, own) in enumerate(zip(requests, each, strict=True))
    ]
    return Answers(lists, ranking, replies)


def as_lists(model: Model, shown: ShownList, limits: Limits, earlier: Sequence[str] = ()) -> Lists:
    """Returns a request as one list. `earlier` are a store's picks before the newest 200."""
    wishes = _wishes(shown, earlier) if isinstance(shown, RankRequest) else None
    if shown.query.is_bare and not (model.manifest.takes_no_query or (wishes and wishes.like)):
        raise InputError(
            "query: needs `text`, `image` or `embedding`, as every list in training had"
        )
    if not isinstance(shown.candidates, IdsAlone) and not model.manifest.known.of_candidate:
        known = model.catalogue.row_of if model.catalogue else {}
        for id_, candidate in zip(shown.ids, shown.candidates, strict=True):
            if candidate.is_bare and candidate.features is not None and id_ not in known:
                cause = "has only features, and the model was trained on none; give its content"
                raise InputError(f"candidates[{shown.ids.index(id_)}]: {cause}")
    lists = one_list(shown, limits, model.dim, model.catalogue)
    if wishes:
        lists = lists.with_columns(wishes=objects([wishes.model_dump_json()]))
    if not shown.is_whole_catalogue:
        return lists
    catalogue = to_rank_whole(model.catalogue)
    for pick in set(getattr(shown, "chosen", None) or ()).difference(catalogue.row_of):
        raise InputError(f"the pick {quote(pick)} is not in the catalogue")
    return to_retrieve(lists) if model.retrieves else written_out(lists, catalogue)


def _wishes(request: RankRequest, stored: Sequence[str]) -> Wishes | None:
    earlier = [*stored, *(each.id for each in (request.history or [])[:-HISTORY_LENGTH] if each.id)]
    if not (request.exclude or request.filter or request.like is not None or earlier):
        return None
    return Wishes.model_construct(
        exclude=request.exclude, filter=request.filter, like=request.like, earlier=earlier
    )


def rank_within_limits(
    model: Model, lists: EmbeddedLists, options: RankOptions, limits: Limits
) -> Ranking:
    """Ranks lists with options that a user chose."""
    check_options(model, options, limits, int(lists.lengths.max()))
    for signal in model.manifest.signals:
        signal.check_request(lists)
    ranking = model.rank(batch := model.featurise(lists), options, for_reply=True)
    return model.within_scope(ranking, lists, batch) if options.precision else ranking


def notes_on(model: Model, lists: Lists) -> list[str]:
    """Returns what a reply says of the parts of its list that the model did not use."""
    manifest = model.manifest
    notes = unknown_features(lists, manifest.signal(Fields))
    if not model.reads_history and lists.has_history.any():
        notes.append("the field 'history' is not used, as training had too few histories")
    if model.catalogue:
        notes += _ids_as_texts(lists, model.catalogue)
    notes += _cut_candidates(model, lists)
    return notes + [note for signal in manifest.signals for note in signal.notes(lists)]


def _cut_candidates(model: Model, lists: Lists) -> list[str]:
    items, pin = lists.items, model.manifest.encoder
    if not pin or items.is_embedded:
        return []
    # A token is at least a character, so shorter texts need no count.
    texts = [text for text in items.texts[~items.has_embedding] if len(text or "") > MAX_TOKENS]
    marks = model.embedder.compute(IsCut(pin.frozen, "candidate"), texts) if texts else []
    if count := int(as_matrix(marks, len(marks)).sum()):
        return [f"only the first {MAX_TOKENS:,} tokens are read of {count:,} of the candidates"]
    return []


def _ids_as_texts(lists: Lists, catalogue: Catalogue) -> list[str]:
    """A bare string is a text, though in `history` it is an id. That mistake would go unnoticed."""
    if catalogue.row_of.keys().isdisjoint(lists.items.texts.tolist()):
        return []
    texts = lists.items.texts[lists.item_of]
    for id_, text, position in zip(lists.ids, texts, lists.positions.tolist(), strict=True):
        # A candidate that has no id of its own goes by its position.
        if text in catalogue.row_of and id_ == str(position) != text:
            cure = f"for that item of the catalogue, send {json.dumps({'id': text})}"
            return [f"the candidate {quote(text)} is ranked as a text; {cure}"]
    return []


def check_options(model: Model, options: RankOptions, limits: Limits, longest_list: int) -> None:
    """Refuses options that cost too much. The defaults pass, even if the model samples exactly."""
    limits.check("samples", options.samples, "samples")
    if options.explore and not options.samples:
        raise InputError("explore orders by a Monte-Carlo draw, so `samples` must be above 0")
    is_exact = model.manifest.recipe.sampler == "exact"
    if options.exact or (is_exact and options.samples > DEFAULT_SAMPLES):
        draws = longest_list * options.samples
        limits.check("exact_draws", draws, "exact draws (candidates × samples)")


def make_reply(
    model: Model,
    lists: Lists,
    ranking: Ranking,
    options: RankOptions,
    row: int = 0,
    notes: Sequence[str] = (),
    rough_relevance: bool = False,
) -> RankReply:
    """Returns the reply for one of the ranked lists.

    The first release's relevance is not calibrated, so it is given only with `rough_relevance`.
    """
    best_first, shown = ranking.best_first(row), ranking.as_shown(row)
    shown = shown[lists.withheld[shown] == 0][: options.top_n]
    calibration = model.calibration
    chances = (lists.is_newcomer[row] and calibration.newcomers) or calibration

    fields = {"index": shown - lists.starts[row], "id": lists.ids[shown]}
    texts: Any = lists.items.texts[lists.item_of[lists.starts[row] :][: len(best_first)]].tolist()
    if is_retrieved := lists.whole_catalogue[row] == RETRIEVED:
        listed = catalogue_rows(fields["id"], model.catalogue)
        texts = dict(zip(listed.tolist(), map(texts.__getitem__, fields["index"]), strict=True))
        fields["index"] = listed
    fields["score"] = ranking.scores[shown]
    if calibration.relevance or rough_relevance:
        fields["relevance"] = ranking.relevance[shown]
    uncertainty = decision = None
    if not len(shown):
        notes = [*notes, _NOTHING]
        decision = Decision(action="hand_over", reason=_NOTHING) if options.precision else None
    elif options.samples:
        fields["probability"] = ranking.probabilities[shown]
        # One head has no other to disagree with, so its draws would say too little.
        if model.manifest.shapes.heads > 1:
            fields["probability_interval"] = ranking.probability_intervals[shown]
        fields["score_std"] = ranking.score_stds[shown]
        fields["rank_interval"] = ranking.rank_intervals[shown]
        shortlist = best_first[: ranking.shortlist_sizes[row]]
        uncertainty = Uncertainty(
            confidence=ranking.probabilities[shown[0]],
            shortlist=lists.ids[shortlist].tolist(),
            coverage=options.coverage,
            query_std=ranking.query_stds[row],
            novelty=ranking.novelty[row],
            no_pick=ranking.no_pick[row] if calibration.no_pick else None,
            samples=options.samples,
            note=_STALE
            if calibration.is_stale
            else chances.shortlists.note(options.coverage, is_retrieved),
        )
    if options.precision and len(shown):
        decision = decide(model, ranking, row, options.precision, shown[0] != best_first[0])
    # As dicts, since pydantic builds many results faster in one call than one by one.
    rows = zip(*(values.tolist() for values in fields.values()), strict=True)
    results = list(map(dict, map(zip, repeat(list(fields)), rows)))
    if options.explain:
        for result, parts in zip(results, ranking.contributions[shown].tolist(), strict=True):
            result["contributions"] = dict(zip(model.causes, parts, strict=True))
    reply = {
        "request_id": new_request_id(),
        "model": model.identity.for_reply(),
        "results": results,
    }
    more = {"uncertainty": uncertainty, "decision": decision, "notes": notes}
    return RankReply.model_validate(reply | more).displaying(texts)
