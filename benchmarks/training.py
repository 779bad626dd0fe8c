"""Lists a second through the real training step, on one thread, at d=512 and 256 lists a batch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from data_sets import new_folder
from figures import Figures, best_seconds, parser
from made_up import random_lists
from pickrank import PolicyHead, ProbabilisticAdapter
from pickrank.data.embedding import Embedder
from pickrank.data.prepared import load_prepared, save_prepared
from pickrank.data.tensors import ListTensors
from pickrank.nn.adapter import start_as_gaussian
from pickrank.nn.head import ResidualHead
from pickrank.nn.padded_linear import onednn_linear, prefers_onednn
from pickrank.recipe import Recipe
from pickrank.signals.base_ranker import BaseRanker
from pickrank.training.loader import Block
from pickrank.training.objectives.adapter_objective import AdapterObjective
from pickrank.training.objectives.head_objective import HeadObjective
from pickrank.training.optimizer import Stepper
from pickrank.training.pipeline import Plan
from pickrank.training.precision import autocast, has_bf16
from pickrank.training.process_group import Group
from pickrank.training.trainer import Objective, Schedule, train_epoch

DIM, HIDDEN, BATCH = 512, 256, 256
SCHEDULE = Schedule(1, 1, BATCH, 1e-3, 0.05, 0.99, 0)
Work = Callable[[], object]


class Bench:
    def __init__(self, lengths: np.ndarray, device: torch.device, catalogue: int = 0) -> None:
        self.device = device
        lists = random_lists(lengths, DIM, catalogue)
        tensors = ListTensors.of(lists, BaseRanker())
        self.block = Block(
            0, len(lists), torch.arange(len(lists)), tensors, torch.zeros(len(lists))
        )
        self.rows = torch.arange(BATCH)

    def head(self, precision: str) -> Objective[ResidualHead]:
        head = ResidualHead(DIM, HIDDEN)
        torch.nn.init.normal_(head.layers[-1].weight, std=0.01)
        return HeadObjective(head, Recipe.model_validate({"precision": precision}), self.device)

    def adapter(self, precision: str) -> Objective[ProbabilisticAdapter]:
        adapter = ProbabilisticAdapter(DIM, HIDDEN, dropout=0, parametrisation="std")
        start_as_gaussian(adapter, (2 / DIM) ** 0.5)
        recipe = Recipe.model_validate({"precision": precision})
        return AdapterObjective(adapter.to(self.device), "query", recipe, self.device)

    def stepper(self, objective: Objective) -> Stepper:
        return Stepper(objective.model, Group(self.device), 1e-3, 0.05, 0.99)

    def step(self, objective: Objective) -> Work:
        stepper, steps = self.stepper(objective), count(1)
        return lambda: stepper.step(objective.passes(self.block, self.rows, next(steps))).item()

    def plain_head(self, precision: str) -> Work:
        """`PolicyHead`'s layers on one row a candidate, and a softmax over each padded list."""
        mlp = PolicyHead(DIM, HIDDEN).rank_mlp.to(self.device)
        lists = self.block.lists
        batch = lists.take(self.rows).batch.to(self.device)
        is_real = (torch.arange(int(lists.lengths.max())) < lists.lengths[:, None]).to(self.device)
        labels = (
            torch.zeros_like(is_real).float().masked_scatter(is_real, lists.labels.to(self.device))
        )

        def loss() -> Tensor:
            items = batch.items if batch.item_of is None else batch.items[batch.item_of]
            features = torch.stack([batch.sims, batch.base_probs], 1)
            scores = mlp(torch.cat([batch.queries[batch.list_of], items, features], 1))[:, 0]
            logits = torch.full_like(labels, -1e9).masked_scatter(is_real, scores.float())
            return F.cross_entropy(0.1 * logits, labels)

        return self._plain_step(mlp, loss, precision)

    def plain_adapter(self, precision: str) -> Work:
        adapter, lists = self.adapter("fp32").model, self.block.lists
        query_rows, item_rows = lists.picked_pairs(self.rows).T
        queries = lists.queries[query_rows].to(self.device)
        items = lists.items[item_rows].to(self.device)
        return self._plain_step(adapter, lambda: adapter(queries).nll(items).mean(), precision)

    def _plain_step(
        self, model: torch.nn.Module, loss: Callable[[], Tensor], precision: str
    ) -> Work:
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)

        def step() -> object:
            optimizer.zero_grad()
            with autocast(precision, self.device):
                value = loss()
            value.backward()
            optimizer.step()
            return value.item()

        return step

    def head_flops(self) -> float:
        """Forward and backward. The inputs are frozen, so the first layer has one product less."""
        batch = self.block.lists.take(self.rows).batch
        first_layer = 2 * (len(batch) + len(batch.items)) * DIM * HIDDEN
        return 2.0 * (first_layer + 3 * len(batch.sims) * HIDDEN * HIDDEN)

    def limits(self, flops: float) -> dict[str, Work]:
        """As much arithmetic, all in large matrix products, on each kernel that there is."""
        left, right = torch.randn(2, 1024, 1024, device=self.device)
        rows = int(flops / (2 * 1024**2))
        parts = [left[: len(part)] for part in torch.arange(rows).split(1024)]
        kernels = {"torch.mm": F.linear}
        if self.device.type == "cpu" and prefers_onednn():
            kernels["oneDNN"] = onednn_linear

        def multiply(kernel: Callable[[Tensor, Tensor], Tensor]) -> object:
            return torch.stack([kernel(part, right)[0].sum() for part in parts]).sum().item()

        return {f"{name} limit": partial(multiply, kernel) for name, kernel in kernels.items()}


def compare(figures: Figures, name: str, work: dict[str, Work], limit: float | None = None) -> None:
    seconds = best_seconds(work, rounds=9)
    for label, each in seconds.items():
        figures.add(f"{name}: {label}, lists a second", BATCH / each)
    for precision in ("fp32", "bf16"):
        ratio = seconds[f"plain {precision}"] / seconds[precision] if precision in seconds else None
        figures.add(f"{name}: {precision} over plain batched torch", ratio)
    for label in seconds:
        if label.endswith("limit"):
            figures.add(
                f"{name}: fp32 share of the {label}", seconds[label] / seconds["fp32"], limit
            )


def main(figures: Figures, device: torch.device) -> None:
    precisions = ["fp32", "bf16"] if has_bf16(device) else ["fp32"]
    uneven = np.random.default_rng(0).lognormal(2.5, 1.3, BATCH).clip(2, 1000).astype(int)
    cases = [
        ("10 candidates", np.full(BATCH, 10), 0),
        ("50 candidates", np.full(BATCH, 50), 0),
        ("200 candidates", np.full(BATCH, 200), 0),
        (f"2 to {uneven.max()} candidates", uneven, 0),
        ("10 candidates of 200 items", np.full(BATCH, 10), 200),
    ]
    for name, lengths, catalogue in cases:
        bench = Bench(lengths, device, catalogue)
        work = bench.limits(bench.head_flops())
        for precision in precisions:
            work[f"plain {precision}"] = bench.plain_head(precision)
            work[precision] = bench.step(bench.head(precision))
        has_target = device.type == "cpu" and not catalogue
        compare(figures, f"head, {name}", work, 0.8 if has_target else None)

    bench = Bench(np.full(BATCH, 10), device)
    # Three products for each layer, less the gradient of the frozen input.
    work = bench.limits(2.0 * BATCH * HIDDEN * (2 * DIM + 3 * HIDDEN + 9 * DIM))
    for precision in precisions:
        work[f"plain {precision}"] = bench.plain_adapter(precision)
        work[precision] = bench.step(bench.adapter(precision))
    compare(figures, "adapter", work)

    whole_epochs(figures, bench)


def whole_epochs(figures: Figures, bench: Bench) -> None:
    """On two shards of prepared data."""
    folder = new_folder()
    save_prepared((random_lists(np.full(6_000, 10), DIM, seed=n) for n in range(2)), folder)
    recipe = Recipe(precision="fp32")
    plan = Plan.of("bench", load_prepared(folder), recipe, None, Embedder(), new_folder())
    steps = plan.survey.sizes["train"] // BATCH

    def epoch(keep_bytes: int) -> Work:
        objective = HeadObjective(ResidualHead(DIM, HIDDEN), recipe, bench.device)
        feeds = replace(plan.data, keep_bytes=keep_bytes).feeds()
        return partial(train_epoch, objective, bench.stepper(objective), feeds, SCHEDULE, 1)

    step = bench.step(bench.head("fp32"))
    work = {"kept in memory": epoch(2**40), "read from Parquet in the same thread": epoch(0)}
    seconds = best_seconds(work | {"bare": lambda: [step() for _ in range(steps)]}, rounds=3)
    for name in work:
        figures.add(
            f"an epoch's share of the step's rate, {name}", seconds["bare"] / seconds[name], 0.8
        )


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--device", default="cpu", type=torch.device)
    arguments = flags.parse_args()
    torch.set_num_threads(1)
    with Figures(arguments.json) as figures:
        main(figures, arguments.device)
