"""XGBoost models over the channels of a cell: a cheap candidate, and two of the ensembles."""

from collections.abc import Mapping

import torch
from torch import Tensor

from eo_fill.model.artifacts import Artifact

TREES: dict[str, object] = {
    "max_depth": 5,
    "eta": 0.08,
    "subsample": 0.6,
    "colsample_bytree": 0.6,
    "min_child_weight": 50,
    "max_bin": 64,
}
LINEAR = {"booster": "gblinear", "updater": "coord_descent", "lambda": 1e-4}
ROUNDS = 100
MOST_ROWS = 100_000


def fit_booster(
    artifact: Artifact,
    parameters: Mapping[str, object],
    channels: Tensor,
    target: Tensor,
    weights: Tensor,
    seed: int,
) -> None:
    """Learn `target` (batch, lat, lon) from (batch, channel, lat, lon) where it has weight."""
    import xgboost

    usable = (weights > 0) & target.isfinite()
    rows = torch.randperm(int(usable.sum()), generator=torch.Generator().manual_seed(seed))
    features, labels, weight = (
        tensor[usable][rows[:MOST_ROWS]].numpy()
        for tensor in (channels.movedim(1, -1), target, weights)
    )
    threads = torch.get_num_threads()
    data = xgboost.DMatrix(features, labels, weight=weight, nthread=threads)
    settings = {**parameters, "base_score": 0, "seed": seed, "nthread": threads, "verbosity": 0}
    booster = xgboost.train(settings, data, ROUNDS)
    (artifact.folder / "booster.ubj").write_bytes(booster.save_raw("ubj"))


class Booster:
    def __init__(self, artifact: Artifact) -> None:
        import xgboost

        self._matrix = xgboost.DMatrix
        self._booster = xgboost.Booster(
            {"nthread": torch.get_num_threads()}, model_file=artifact.folder / "booster.ubj"
        )

    def __call__(self, channels: Tensor, wanted: Tensor | None = None) -> Tensor:
        """For (batch, channel, lat, lon). Cells that are not `wanted` get 0."""
        values = torch.zeros_like(channels[:, 0])
        wanted = torch.ones_like(values, dtype=torch.bool) if wanted is None else wanted
        if wanted.any():
            cells = self._matrix(channels.movedim(1, -1)[wanted].numpy())
            values[wanted] = torch.from_numpy(self._booster.predict(cells))
        return values
