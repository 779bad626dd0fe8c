"""Packs a project folder as one release of pickrank leaves it, with the results that it gave.

With that release installed, from the checkout: `PYTHONPATH=tests python
tests/release/make.py tests/release/NAME`. It uses only the public interface. Never make an archive
again with a later release: `tests/test_release.py` needs what users really stored.
"""

import json
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

import pickrank
import shoppers

SUPPORT = Path(__file__).resolve().parents[1] / "support.jsonl"
RECIPE = {"hidden_dim": 16, "adapter_hidden_dim": 4, "adapter_epochs": 2, "precision": "fp32"}
RECIPE |= {"epochs": 12, "learning_rate": 0.01}
ITEMS = np.random.default_rng(0).normal(size=(20, 8)).round(2)
APPEAL = np.random.default_rng(1).normal(size=len(ITEMS))


def picks(count, seed, favourite=None):
    """People pick by similarity, by an item's appeal, and by the day's favourites."""
    random = np.random.default_rng([seed, 7])
    records = []
    for _ in range(count):
        query = random.normal(size=ITEMS.shape[1]).round(2)
        shown = random.choice(len(ITEMS), 5, replace=False)
        utility = ITEMS[shown] @ query / 4 + 2 * APPEAL[shown] + random.gumbel(size=len(shown))
        utility += 4 * (shown % 4 == favourite)
        candidates = [{"id": f"i{item}"} for item in shown]
        chosen = [f"i{shown[utility.argmax()]}"]
        records.append({"query": query.tolist(), "candidates": candidates, "chosen": chosen})
    return records


def write_lines(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))


def command(*arguments):
    return [sys.executable, "-m", "pickrank", *arguments]


@contextmanager
def running_until(pattern, *arguments):
    """Gives the match in the command's log, and then interrupts the command."""
    with subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True) as process:
        said = ""
        while not (match := re.search(pattern, said, re.DOTALL)):
            line = process.stderr.readline()
            assert line, said
            said += line
        try:
            yield match
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()


def serving(name):
    flags = "--feedback", "--port=0", "--in-process"
    return running_until(r"Ready at (\S+):\s", "serve", name, *flags)


class CtrlC(logging.Handler):
    """Interrupts a run when it reports that epoch, which is just after its checkpoint."""

    def __init__(self, epoch):
        super().__init__()
        self.epoch, self.run = epoch, None

    def emit(self, record):
        if match := re.search(r"--resume (\w+)", record.getMessage()):
            self.run = match[1]
        if self.epoch in record.getMessage():
            raise KeyboardInterrupt


def cut_short(epoch, *arguments, **options):
    """Returns the id of a run that ended after that epoch."""
    logger, handler = logging.getLogger("pickrank"), CtrlC(epoch)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    with suppress(KeyboardInterrupt):
        pickrank.train(*arguments, **options)
        raise AssertionError(f"the run never reached {epoch}")
    logger.removeHandler(handler)
    return handler.run


def post(url, body):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.load(reply)


def replies(model, records):
    ranker = pickrank.Ranker.load(model)
    names = {"query", "candidates", "history", "precision"}
    requests = [{name: each[name] for name in each.keys() & names} for each in records]
    return [{"request": each, "reply": ranker.rank(**each).model_dump()} for each in requests]


def serve_and_pick(records):
    """Every third ranking gets no pick. Returns what the store should then hold."""
    logged = []
    with serving("shop") as ready:
        for number, record in enumerate(records):
            request = {"query": record["query"], "candidates": record["candidates"]}
            request |= {"group": f"user-{number % 5}", "top_n": 3, "explore": 0.3}
            reply = post(f"{ready[1]}/v1/rank", request)
            shown = [result["id"] for result in reply["results"]]
            chosen = [shown[number % 2]] if number % 3 else []
            post(f"{ready[1]}/v1/feedback", {"request_id": reply["request_id"], "chosen": chosen})
            logged.append({"request_id": reply["request_id"], "shown": shown, "chosen": chosen})
    return logged


def serve_shoppers(records):
    """In turn, a ranking gets a pick, a corrected pick, "none of these", and no feedback."""
    logged = []
    with serving("boutique") as ready:
        for number, record in enumerate(records):
            request = {"query": record["query"], "candidates": record["candidates"]}
            request |= {"group": f"shopper-{number % 3}", "precision": 0.7}
            reply = post(f"{ready[1]}/v1/rank", request)
            shown = [result["id"] for result in reply["results"]]
            first, second = {"chosen": shown[:1]}, {"chosen": shown[1:2], "replace": True}
            sent = [[first], [first, second], [{"chosen": [], "replace": True}], []][number % 4]
            for feedback in sent:
                post(f"{ready[1]}/v1/feedback", {"request_id": reply["request_id"], **feedback})
            chosen = sent[-1]["chosen"] if sent else None
            logged.append({"request_id": reply["request_id"], "shown": shown, "chosen": chosen})
        # The store gives this one its history.
        request = {name: request[name] for name in ("query", "candidates", "group")}
        returning = {"request": request, "reply": post(f"{ready[1]}/v1/rank", request)}
    return {"logged": logged, "returning": returning}


def make_project():
    """Fills the working folder, and returns the results to expect of it."""
    write_lines("items.jsonl", [{"id": f"i{n}", "embedding": list(v)} for n, v in enumerate(ITEMS)])
    write_lines("picks.jsonl", picks(900, seed=0))
    write_lines("other.jsonl", other := picks(100, seed=1))
    prepare = ["prepare", "picks.jsonl", "--catalogue=items.jsonl", "--out=prepared"]
    subprocess.run(command(*prepare, "--in-process"), check=True)

    options = {"recipe": RECIPE, "in_process": True}
    first = pickrank.train("prepared", "shop", promote=True, out="bundle", **options)
    second = pickrank.train("prepared", "shop", seed=1, **options)
    subprocess.run(command("promote", "shop", "2", "--force"), check=True)
    expected = {
        "bundle": replies("bundle", other[:3]),
        "evaluation": pickrank.evaluate("bundle", "other.jsonl"),
        "prepared": pickrank.evaluate("bundle", "prepared"),
        "versions": {"1": first["test"], "2": second["test"]},
        "champion": replies("shop", other[:3]),
        "feedback": serve_and_pick(picks(30, seed=2)),
    }

    expected["interrupted_run"] = cut_short("head epoch 3", "prepared", "shop", **options)
    expected["interrupted_adapters"] = cut_short(
        "candidate_adapter epoch 1", "prepared", "shop", **options
    )

    visits = shoppers.records(2_000)
    for record in visits[::20]:
        record["chosen"] = []
    shop = {"catalogue": shoppers.CATALOGUE, "promote": True, "out": "features"}
    pickrank.train(visits, "boutique", **shop, **options)
    expected["shoppers"] = serve_shoppers(shoppers.records(24, seed=3))

    # The other bundles are made beside the project, to keep its registry small.
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PICKRANK_HOME"] = scratch
        parent = "bundle"
        for day in range(4):
            out = "continued" if day == 3 else f"{scratch}/day-{day}"
            pickrank.train(picks(300, 10 + day, day), "shop", from_model=parent, out=out, **options)
            parent = out
        support = [json.loads(line) for line in SUPPORT.read_text().splitlines()[:24]]
        pickrank.train(support, "support", out="text", **options)
        # Only the linear map is tuned, which keeps the archive small.
        little = RECIPE | {"signals": "basic", "tune_layers": 0, "tune_epochs": 6}
        more = [json.loads(line) for line in SUPPORT.read_text().splitlines()]
        pickrank.train(
            more * 3,
            "support",
            out="tuned",
            tune=True,
            **options | {"recipe": little | {"split": "list"}},
        )
    write_lines("shoppers.jsonl", shoppers.records(60, seed=1))
    write_lines("products.jsonl", shoppers.CATALOGUE)
    prepare = ["prepare", "shoppers.jsonl", "--catalogue=products.jsonl", "--out=with-features"]
    subprocess.run(command(*prepare, "--in-process"), check=True)
    asked = {"history": ["p1", "p5"], "precision": 0.7}
    with_history = [each | asked for each in shoppers.records(12, seed=2)]
    return expected | {
        "continued": replies("continued", other[:3]),
        "features": replies("features", with_history),
        "prepared_features": pickrank.evaluate("features", "with-features"),
        "text": replies("text", support[:2]),
        "tuned": replies("tuned", support[:2]),
    }


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir()
    with tempfile.TemporaryDirectory(prefix="shop-") as project:
        os.chdir(project)
        os.environ.pop("PICKRANK_HOME", None)
        (target / "expected.json").write_text(json.dumps(make_project()) + "\n")
        shutil.rmtree(".pickrank/logs", ignore_errors=True)
        with tarfile.open(target / "project.tar.xz", "w:xz") as archive:
            archive.add(".", filter=without_owner)
