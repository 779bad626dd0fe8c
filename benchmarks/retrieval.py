"""Ranking a whole catalogue: a real table of purchases, a real search, and a million items."""

import gzip
import json
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import pickrank
from commands import GIB, memory
from data_sets import EMBEDDER, new_folder
from figures import Figures, parser
from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import objects
from pickrank.data.contents import Contents
from pickrank.data.embedding import embed_contents
from pickrank.model.item_changes import with_items
from pickrank.ranker import Ranker, load_model
from pickrank.retrieval.search import Allowed, Search
from pickrank.stored.bundle import load_bundle, save_bundle
from traffic import rates, served
from two_stage import COLUMNS, purchases, two_stage

DISCOUNTS = 1 / np.log2(np.arange(2, 12))
DIM, TOPICS = 384, 2_000
EVERYTHING = Allowed(None, 1, np.empty(0, np.int64))


def ndcg(rankings: list[list[str]], picks: list[set[str]]) -> float:
    gains = (
        DISCOUNTS[: len(ids)] @ [id_ in own for id_ in ids] / DISCOUNTS[: len(own)].sum()
        for ids, own in zip(rankings, picks, strict=True)
    )
    return float(np.mean(list(gains)))


def trained(data: object, **reading: object) -> Ranker:
    folder = new_folder() / "bundle"
    pickrank.train(data, "benchmark", in_process=True, out=folder.uri, **reading)
    return Ranker.load(folder.uri)


def top_ten(ranker: Ranker, requests: list[dict[str, object]]) -> list[list[str]]:
    replies = ranker.rank_many(requests, top_n=10, samples=0)
    return [[result.id for result in reply.results] for reply in replies]


def retail(figures: Figures, folder: Path) -> None:
    train, test = purchases(folder / "train.csv.gz"), purchases(folder / "test.csv.gz")
    first = test[test.time == test.groupby("user").time.transform("min")]
    histories, picks = (
        train.groupby("user")["item"].agg(list),
        first.groupby("user")["item"].agg(set),
    )
    users = picks.index.intersection(histories.index)
    start = time.process_time()
    rank = two_stage(folder / "train.csv.gz")
    theirs = time.process_time() - start
    ranker = trained(folder / "train.csv.gz", columns=COLUMNS)
    ours = time.process_time() - start - theirs
    wanted = list(picks[users])
    figures.add(
        "online-retail: nDCG@10 of a hand-built two-stage LightGBM", ndcg(rank(users), wanted)
    )
    rankings = top_ten(ranker, [{"history": each[-200:]} for each in histories[users]])
    figures.add("online-retail: nDCG@10", ndcg(rankings, wanted), at_least=0.32)
    figures.add("its whole training, over that pipeline's", ours / theirs, at_most=10)


def selqa(figures: Figures, folder: Path) -> None:
    id_of: dict[str, str] = {}

    def read(name: str) -> list[dict[str, object]]:
        records = []
        for record in map(json.loads, gzip.decompress((folder / name).read_bytes()).splitlines()):
            ids = {
                c["id"]: id_of.setdefault(c["text"], f"s{len(id_of)}") for c in record["candidates"]
            }
            records.append(
                {"query": record["query"], "chosen": [ids[each] for each in record["chosen"]]}
            )
        return [record for record in records if record["chosen"]]

    train, test = read("train.jsonl.gz"), read("test.jsonl.gz")
    ranker = trained(train, catalogue=[{"id": id_, "text": text} for text, id_ in id_of.items()])
    model, picks = load_model(ranker), [set(record["chosen"]) for record in test]
    texts = [q["text"] if isinstance(q, dict) else q for q in (each["query"] for each in test)]
    queries = Contents.from_columns(texts=objects(texts))
    vectors = embed_contents(queries, model.manifest.encoder, "query", EMBEDDER, 0).matrix()
    ids, cosines = model.catalogue.ids, vectors @ model.catalogue.contents.matrix().T
    by_words = map(model.manifest.index.sharing_words, texts)
    baselines = {
        "the cosine": ndcg([ids[np.argsort(-each)[:10]] for each in cosines], picks),
        "BM25": ndcg([ids[places[np.argsort(-each)[:10]]] for places, each in by_words], picks),
    }
    for name, value in baselines.items():
        figures.add(f"selqa, over all {len(ids):,} sentences: nDCG@10 of {name}", value)
    ours = ndcg(top_ten(ranker, [{"query": text} for text in texts]), picks)
    figures.add("selqa: nDCG@10", ours, at_least=max(baselines.values()) + 0.02)


def million(figures: Figures) -> None:
    random = np.random.default_rng(0)
    topics = random.standard_normal((TOPICS, DIM), np.float32)

    def around(centres: np.ndarray, noise: float) -> np.ndarray:
        vectors = centres + noise * centres.std() * random.standard_normal(centres.shape, "f4")
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    parts = random.integers(TOPICS, size=(100, 10_000))
    items = np.concatenate([around(topics[part], 0.8) for part in parts])
    wanted = random.integers(10_000, size=1_500)
    queries = around(items[wanted], 0.7)
    records = [{"query": q, "chosen": [f"i{n}"]} for q, n in zip(queries, wanted, strict=True)]
    small = trained(
        records, catalogue=[{"id": f"i{n}", "embedding": v} for n, v in enumerate(items[:10_000])]
    )
    contents = Contents.from_columns(embeddings=objects(map(bytes, items)))
    catalogue = Catalogue(objects(f"i{n}" for n in range(len(items))), contents)
    folders = {"small": new_folder(), "large": new_folder()}
    save_bundle(load_model(small), folders["small"])
    save_bundle(with_items(load_model(small), catalogue), folders["large"])
    del contents, catalogue

    requests = [{"query": query.tolist(), "top_n": 10} for query in queries[:100]]
    with ExitStack() as stack:
        servers = [stack.enter_context(served(each, "--in-process")) for each in folders.values()]
        few, many = rates(servers, requests)
        used = memory([servers[1].process]) - memory([servers[0].process])
    figures.add("a request over a million items, milliseconds", 1000 / many)
    figures.add("that, over one of ten thousand", few / many, at_most=3)
    name = "a server's memory for those items, over their vectors'"
    figures.add(name, used * GIB / items.nbytes, at_most=1.5)

    model = load_bundle(folders["large"])
    search, new = Search(model.catalogue, model.manifest.index), around(items[wanted[:100]], 0.7)
    found = (
        np.isin(np.argpartition(cosines, -100)[-100:], search.by_vector(query, EVERYTHING, 100))
        for query, cosines in zip(new, new @ items.T, strict=True)
    )
    figures.add("the index's recall of the exact best 100", np.mean(list(found)), at_least=0.95)


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--only", nargs="+", choices=("retail", "selqa", "million"))
    arguments = flags.parse_args()
    (data, *_), only = arguments.data, arguments.only or ("retail", "selqa", "million")
    with Figures(arguments.json) as figures:
        if "retail" in only and (data / "online-retail").exists():
            retail(figures, data / "online-retail")
        if "selqa" in only and (data / "selqa").exists():
            selqa(figures, data / "selqa")
        if "million" in only:
            million(figures)
