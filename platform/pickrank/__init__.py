"""Learn from what people pick, and serve rankings that say how sure they are.

The names in `__all__` are the public interface. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pickrank.errors import InputError, PickrankError, TrainingError
from pickrank.settings import VERSION

if TYPE_CHECKING:
    from pickrank.nn.adapter import ProbabilisticAdapter
    from pickrank.nn.dpo import DPOTrainer, PreferenceSample
    from pickrank.nn.policy import PolicyHead, PolicyState
    from pickrank.ranker import Ranker
    from pickrank.workflows.evaluate import evaluate
    from pickrank.workflows.train import train

__version__ = VERSION
__all__ = [
    "DPOTrainer",
    "InputError",
    "PickrankError",
    "PolicyHead",
    "PolicyState",
    "PreferenceSample",
    "ProbabilisticAdapter",
    "Ranker",
    "TrainingError",
    "evaluate",
    "train",
]

# Imported on first use, so that `pickrank --help` does not wait for torch.
_MODULE_OF = {
    "DPOTrainer": "nn.dpo",
    "PolicyHead": "nn.policy",
    "PolicyState": "nn.policy",
    "PreferenceSample": "nn.dpo",
    "ProbabilisticAdapter": "nn.adapter",
    "Ranker": "ranker",
    "evaluate": "workflows.evaluate",
    "train": "workflows.train",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'pickrank' has no attribute {name!r}")
    return getattr(import_module(f"pickrank.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
