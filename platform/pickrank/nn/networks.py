"""The networks of a model, as one module."""

from pydantic import BaseModel, Field
from torch import nn

from pickrank.nn.adapter import ProbabilisticAdapter
from pickrank.nn.heads import Heads
from pickrank.schema.records import Role


class Shapes(BaseModel):
    """The sizes of the networks' layers."""

    embedding_dim: int = Field(ge=1)
    heads: int = Field(ge=1)
    hidden_dim: int = Field(ge=1)
    adapter_hidden_dim: int = Field(ge=1)
    adapter_layers: int = Field(ge=1)


class Networks(nn.Module):
    """Everything that gradient descent trains: the heads, and an adapter for each role."""

    def __init__(self, shapes: Shapes, signal_dim: int) -> None:
        """`signal_dim` is F, the number of columns in a batch's signals."""
        super().__init__()
        self.heads = Heads(shapes.heads, shapes.embedding_dim, shapes.hidden_dim, signal_dim)
        sizes = shapes.embedding_dim, shapes.adapter_hidden_dim, shapes.adapter_layers
        self.query_adapter = ProbabilisticAdapter(*sizes, dropout=0, parametrisation="std")
        self.candidate_adapter = ProbabilisticAdapter(*sizes, dropout=0, parametrisation="std")

    def adapter(self, role: Role) -> ProbabilisticAdapter:
        return self.query_adapter if role == "query" else self.candidate_adapter
