"""An evaluation's figures as short tables, for the command line and for notebooks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from pickrank.schema.display import Table, as_html, as_text, with_interval
from pickrank.schema.results import Diagnosis, Summary

RANKING = NDCG, _, _ = ("ndcg@10", "mrr", "top1")
SHOWN = "order shown"
_SLICE_ROWS = 20


def rankers_table(
    rankers: Mapping[str, Mapping[str, object]], columns: Sequence[str] = RANKING
) -> Table:
    return Table(["", *columns], [[name, *map(row.get, columns)] for name, row in rankers.items()])


def quality_table(summary: Summary) -> Table:
    rankers = {"model": summary["model"], f"base ({summary['base_ranker']})": summary["base"]}
    if not (retrieval := summary["retrieval"]):
        return rankers_table(rankers | {SHOWN: summary["shown"]})
    rankers["model"] = {**summary["model"], "recall": retrieval["recall"]}
    return rankers_table(rankers | {"popularity": retrieval["popularity"]}, [*RANKING, "recall"])


def decisions_table(summary: Summary) -> Table:
    rows = [
        [
            f"{row['target']:.2f}",
            with_interval(row["answered"], row["answered_interval"]),
            with_interval(row["precision"], row["precision_interval"]),
        ]
        for row in summary["decisions"]
    ]
    return Table(["precision", "share answered", "precision reached"], rows)


def diagnosis_tables(diagnosis: Diagnosis) -> Iterator[str | Table]:
    for name, slices in diagnosis["slices"].items():
        rows = [
            [
                row["value"],
                row["lists"],
                with_interval(row["model"][NDCG], row["interval"])
                if row["interval"]
                else row["model"][NDCG],
                row["model"]["top1"],
                row["base"][NDCG],
            ]
            for row in slices[:_SLICE_ROWS]
        ]
        yield f"\nBy {name}:"
        yield Table([name, "lists", f"{NDCG} (95% interval)", "top1", f"base {NDCG}"], rows)
        if len(slices) > _SLICE_ROWS:
            yield f"  There are {len(slices) - _SLICE_ROWS} more, in --json and in --report."
    shares = (
        f"{name} {share:.0%}" for name, share in diagnosis["importance"].items() if share >= 0.01
    )
    yield f"\nWhat the scores go by: {', '.join(shares) or 'nothing'}."
    if confusions := diagnosis["confusions"][:5]:
        yield "\nThe commonest confusions:"
        yield Table(["picked", "ranked first", "lists"], [list(row.values()) for row in confusions])
    if worse := diagnosis["most_worse"][:5]:
        yield f"\nThe lists that lost the most against {diagnosis['compared_with']}:"
        rows = [[row["query"], row["picked"], row["rank_before"], row["rank"]] for row in worse]
        yield Table(["query", "picked", "its rank before", "its rank now"], rows)


class Displayed(dict[str, Any]):
    """The result of `evaluate`: a dict that a notebook shows as tables."""

    def _parts(self) -> list[str | Table]:
        result: Any = self
        parts: list[str | Table] = [f"{self['name']}/{self['version']} on {self['lists']:,} lists"]
        if self["lists"]:
            parts += [
                quality_table(result),
                "Answering at a promised precision:",
                decisions_table(result),
            ]
        return parts + list(diagnosis_tables(result) if "slices" in self else ())

    def _repr_html_(self) -> str:
        return as_html(self._parts())

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(as_text(self._parts()))


# To its users it is a plain dict, which they may save as YAML.
for _dumper in (yaml.SafeDumper, yaml.Dumper):
    _dumper.add_representer(Displayed, yaml.representer.SafeRepresenter.represent_dict)
