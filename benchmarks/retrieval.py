"""Ranking a whole catalogue: a real table of purchases, a real search, and a million items."""

import gzip
import json
import time
from pathlib import Path

import numpy as np
import psutil

import pickrank
from data_sets import EMBEDDER, new_folder
from figures import Figures, best_seconds, parser
from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import objects
from pickrank.data.contents import Contents
from pickrank.data.embedding import embed_contents
from pickrank.model.item_changes import with_items
from pickrank.ranker import Ranker, load_model
from pickrank.retrieval.search import Allowed, Search
from two_stage import COLUMNS, purchases, two_stage

DISCOUNTS = 1 / np.log2(np.arange(2, 12))
DIM, TOPICS = 64, 2_000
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
    topics = random.normal(size=(TOPICS, DIM))

    def around(centres: np.ndarray, noise: float) -> np.ndarray:
        vectors = centres + noise * random.normal(size=centres.shape) * centres.std()
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)

    items = around(topics[random.integers(TOPICS, size=10**6)], 0.8)
    wanted = random.integers(10_000, size=1_500)
    queries = around(items[wanted], 0.7)
    records = [{"query": q, "chosen": [f"i{n}"]} for q, n in zip(queries, wanted, strict=True)]
    small = trained(
        records, catalogue=[{"id": f"i{n}", "embedding": v} for n, v in enumerate(items[:10_000])]
    )
    before = psutil.Process().memory_info().rss
    contents = Contents.from_columns(embeddings=objects(map(bytes, items)))
    model = with_items(
        load_model(small), Catalogue(objects(f"i{n}" for n in range(10**6)), contents)
    )
    rankers = {"small": small, "large": Ranker(model)}
    work = {
        name: lambda r=r: [r.rank(q, top_n=10) for q in queries[:100]]
        for name, r in rankers.items()
    }
    seconds = best_seconds(work, rounds=2)
    used = psutil.Process().memory_info().rss - before
    figures.add("a request over a million items, milliseconds", 10 * seconds["large"])
    figures.add("that, over one of ten thousand", seconds["large"] / seconds["small"], at_most=3)
    figures.add("the memory for those items, over their vectors'", used / items.nbytes, at_most=1.5)
    search, new = Search(model.catalogue, model.manifest.index), around(items[wanted[:100]], 0.7)
    found = (
        np.isin(np.argpartition(items @ q, -100)[-100:], search.by_vector(q, EVERYTHING, 100))
        for q in new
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
