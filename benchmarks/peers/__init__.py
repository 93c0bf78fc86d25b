"""The peers' side of each row, with their best ordinary settings: channels last, data in memory, bfloat16 on a GPU."""

from benchmarks.peers.methods import training
from benchmarks.peers.operations import embed, head, kornia_views, lasso_paths, loss, prepare, views

__all__ = ["embed", "head", "kornia_views", "lasso_paths", "loss", "prepare", "training", "views"]
