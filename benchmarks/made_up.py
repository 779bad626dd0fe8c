"""Random lists and models, for benchmarks that measure only speed or memory."""

import numpy as np
import torch
from numpy.typing import NDArray

from pickrank.data.columns import objects
from pickrank.data.contents import Contents
from pickrank.data.ledger import HEADS
from pickrank.data.lists import EmbeddedLists
from pickrank.model.manifest import Manifest
from pickrank.model.model import Model
from pickrank.nn.adapter import start_as_gaussian
from pickrank.nn.networks import Networks, Shapes
from pickrank.recipe import Recipe
from pickrank.sampling.novelty import MAX_EXAMPLES, NoveltyIndex
from pickrank.schema.records import ROLES
from pickrank.schema.replies import UNSAVED, ModelIdentity
from pickrank.signals import BASIC_SIGNALS
from pickrank.signals.base_ranker import BaseRanker


def unit_vectors(count: int, dim: int, seed: int = 0) -> NDArray[np.float32]:
    vectors = np.random.default_rng(seed).standard_normal((count, dim), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def random_lists(
    lengths: NDArray[np.int64], dim: int, catalogue: int = 0, seed: int = 0
) -> EmbeddedLists:
    """One pick a list. Candidates are all new, or come from a catalogue of that many items."""
    rng = np.random.default_rng(seed)
    count, total = len(lengths), int(lengths.sum())
    starts = lengths.cumsum() - lengths
    item_of = np.arange(total)
    if catalogue:
        item_of = (item_of + rng.integers(catalogue, size=count).repeat(lengths)) % catalogue
    labels = np.zeros(total, np.float32)
    labels[starts + rng.integers(lengths)] = 1

    def contents(size: int, part: int) -> Contents:
        vectors = unit_vectors(size, dim, 2 * seed + part)
        return Contents.from_columns(embeddings=objects(map(bytes, vectors)))

    return EmbeddedLists(
        queries=contents(count, 0),
        items=contents(catalogue or total, 1),
        query_of=np.arange(count),
        item_of=item_of,
        lengths=lengths,
        columns={"ids": objects(map(str, range(catalogue or total)))[item_of], "labels": labels},
    )


def untrained_model(dim: int) -> Model:
    """Of the default sizes, so that it costs what a trained one does."""
    shapes = Shapes(
        embedding_dim=dim, heads=HEADS, hidden_dim=64, adapter_hidden_dim=256, adapter_layers=3
    )
    networks = Networks(shapes, signal_dim=len(BASIC_SIGNALS)).requires_grad_(False).eval()
    for layer in networks.heads.layers(2):
        torch.nn.init.normal_(layer.weight, std=0.1)
    for role in ROLES:
        start_as_gaussian(networks.adapter(role), (2 / dim) ** 0.5)
    vectors = torch.from_numpy(unit_vectors(2 * MAX_EXAMPLES, dim, seed=99))
    novelty = {role: NoveltyIndex.fit(*vectors.chunk(2)) for role in ROLES}
    manifest = Manifest(
        name="made-up",
        shapes=shapes,
        encoder=None,
        base=BaseRanker(),
        signals=BASIC_SIGNALS,
        recipe=Recipe(),
        data_fingerprint="",
    )
    identity = ModelIdentity(name=manifest.name, version=UNSAVED)
    return Model(identity, manifest, networks, novelty)
