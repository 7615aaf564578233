"""The losses are pure functions of tensors, which check their arguments' shapes and ranges."""

from dopa_ext.losses.categorical import cross_entropy, project
from dopa_ext.losses.policy import clipped_surrogate, clipped_value_loss
from dopa_ext.losses.quantile import munchausen_bonus, quantile_loss, soft_quantiles
from dopa_ext.losses.td import best_action, huber, only_legal, take, td_loss

__all__ = [
    "best_action",
    "clipped_surrogate",
    "clipped_value_loss",
    "cross_entropy",
    "huber",
    "munchausen_bonus",
    "only_legal",
    "project",
    "quantile_loss",
    "soft_quantiles",
    "take",
    "td_loss",
]
