"""Lists a second through the real training step, on one thread, at d=512 and 256 lists a batch."""

from collections.abc import Callable
from functools import partial
from itertools import count

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from data_sets import new_folder
from figures import Figures, best_seconds, parser
from made_up import random_lists, untrained_model
from pickrank import PolicyHead, ProbabilisticAdapter
from pickrank.data.ledger import HEADS
from pickrank.data.prepared import load_prepared, save_prepared
from pickrank.encoders.embedder import Embedder
from pickrank.nn.adapter import start_as_gaussian
from pickrank.recipe import Recipe, make_recipe
from pickrank.signals.featurise import featurise
from pickrank.training.loader import ShardLoader
from pickrank.training.objectives.adapter_objective import AdapterObjective, PickedPairs
from pickrank.training.objectives.head_objective import HeadObjective
from pickrank.training.objectives.objective import Objective
from pickrank.training.optimizer import FlatAdamW
from pickrank.training.pipeline import plan_training
from pickrank.training.precision import autocast, has_bf16
from pickrank.training.process_group import ProcessGroup
from pickrank.training.trainer import Trainer

DIM, HIDDEN, BATCH = 512, 256, 256
Work = Callable[[], object]
WIDTH = Recipe().hidden_dim


def recipe_in(precision: str) -> Recipe:
    return make_recipe({"precision": precision, "batch_size": BATCH, "negatives": 0})


class Bench:
    def __init__(self, lengths: np.ndarray, device: torch.device, catalogue: int = 0) -> None:
        self.device = device
        folds = (np.arange(len(lengths)) % HEADS).astype(np.float32)
        self.lists = random_lists(lengths, DIM, catalogue).with_columns(head_folds=folds)
        self.rows = torch.arange(BATCH)
        self.manifest = untrained_model(DIM).manifest
        self.batch = featurise(self.lists, self.manifest.base, self.manifest.signals).take(
            self.rows
        )

    def head(self, precision: str) -> HeadObjective:
        head = untrained_model(DIM).networks.heads.requires_grad_()
        manifest = self.manifest.model_copy(update={"recipe": recipe_in(precision)})
        return HeadObjective(head, manifest, BATCH, self.device)

    def adapter(self, precision: str) -> AdapterObjective:
        adapter = ProbabilisticAdapter(DIM, HIDDEN, dropout=0, parametrisation="std")
        start_as_gaussian(adapter, (2 / DIM) ** 0.5)
        return AdapterObjective(
            adapter.to(self.device), "query", recipe_in(precision), BATCH, self.device
        )

    def step(self, objective: Objective) -> Work:
        group, steps = ProcessGroup(self.device), count(1)
        optimizer = FlatAdamW(objective.network, objective.learning_rate, 0.05, 0.99, group)
        examples = objective.prepare(self.lists, self.rows)
        return lambda: optimizer.step(objective.losses(examples, self.rows, next(steps))).item()

    def plain_head(self, precision: str) -> Work:
        """Five `PolicyHead`s on one row a candidate, and a softmax over each padded list."""
        mlps = torch.nn.ModuleList(PolicyHead(DIM, WIDTH).rank_mlp for _ in range(HEADS))
        batch, lengths = self.batch.to(self.device), self.batch.lengths
        is_real = (torch.arange(int(lengths.max())) < lengths[:, None]).to(self.device)
        labels = torch.zeros_like(is_real).float()
        labels[is_real] = torch.from_numpy(self.lists.labels).to(self.device)

        def loss() -> Tensor:
            inputs = [batch.queries[batch.list_of], batch.per_candidate(batch.items), batch.signals]
            rows, padding = torch.cat(inputs, 1), torch.full_like(labels, -1e9)
            logits = (padding.masked_scatter(is_real, mlp(rows)[:, 0].float()) for mlp in mlps)
            return sum(F.cross_entropy(0.1 * each, labels) for each in logits)

        return self._plain_step(mlps.to(self.device), loss, precision)

    def plain_adapter(self, precision: str) -> Work:
        adapter = self.adapter("fp32").network
        pairs = PickedPairs.of(self.lists).vectors(slice(None), "query")
        queries, items = (vectors.to(self.device) for vectors in pairs)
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
        batch = self.batch
        first_layer = 2 * (len(batch) + len(batch.items)) * DIM * WIDTH
        return 2.0 * HEADS * (first_layer + 3 * len(batch.list_of) * WIDTH * WIDTH)

    def limits(self, flops: float) -> dict[str, Work]:
        """As much arithmetic, all in large matrix products."""
        left, right = torch.randn(2, 1024, 1024, device=self.device)
        rows = int(flops / (2 * 1024**2))
        parts = [left[: len(part)] for part in torch.arange(rows).split(1024)]

        def multiply() -> object:
            return torch.stack([F.linear(part, right)[0].sum() for part in parts]).sum().item()

        return {"torch.mm limit": multiply}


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
    plan = plan_training("bench", load_prepared(folder), Recipe(), None, Embedder(), new_folder())
    steps = len(plan.subsets["heads"]) // BATCH

    def epoch(keep_mib: int) -> Work:
        objective, group = bench.head("fp32"), ProcessGroup(bench.device)
        recipe = Recipe(keep_mib=keep_mib)
        loader = ShardLoader(plan.subsets["heads"], objective.prepare, recipe, group)
        return partial(Trainer(objective, loader, loader, recipe, group).train_epoch, 1)

    step = bench.step(bench.head("fp32"))
    work = {"kept in memory": epoch(2**20), "read back from disk": epoch(0)}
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
