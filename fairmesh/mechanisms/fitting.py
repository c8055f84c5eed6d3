"""The last step: fit the federation's model to a member's own rows, or fall back on its standalone model."""

import math
from dataclasses import replace
from statistics import fmean, stdev

import torch

from fairmesh.learning.learner import Weights
from fairmesh.learning.samples import Samples
from fairmesh.mechanisms.interface import Finish, Finisher
from fairmesh.mechanisms.turn import Memory, Site, Turn

EVIDENCE = 1.0  # standard errors by which another model must do better
_FOLDS = 16  # the losses of parts of the validation rows show how sure their mean is


class Fitter(Finisher[Memory]):
    validates = True

    def finish(self, turn: Turn[Memory], general: Weights) -> Finish:
        site, models = turn.site, candidates(turn.site, general, turn.standalone)
        choice = choose(site, models, site.validation) if site.validation else next(iter(models))
        return Finish(general, models[choice], choice)


def candidates(site: Site, general: Weights, standalone: Weights) -> dict[str, Weights]:
    """The first is kept unless another is clearly better."""
    learner = site.learner
    if learner.privacy:  # the budget leaves no room for more training
        return {"general": general, "standalone": standalone}
    last = (site.rounds - 1) / site.rounds
    tuned = learner.train(general, site.samples, progress=last, seed=site.seed_for("tuning"))
    midpoint = replace(tuned, values=tuned.values.lerp(general.values, 0.5))
    return {
        "midpoint": learner.calibrate(midpoint, site.samples),
        "general": general,
        "tuned": learner.calibrate(tuned, site.samples),
        "standalone": standalone,
    }


def choose(site: Site, models: dict[str, Weights], rows: Samples) -> str:
    folds = [rows.take(part) for part in torch.arange(len(rows)).tensor_split(min(_FOLDS, len(rows)))]
    losses = {name: [site.learner.loss(model, fold) for fold in folds] for name, model in models.items()}
    chosen = next(iter(models))
    for name in sorted(losses, key=lambda name: -fmean(losses[name])):
        if _is_clearly_lower(losses[name], losses[chosen]):
            chosen = name
    return chosen


def _is_clearly_lower(losses: list[float], others: list[float]) -> bool:
    gains = [other - loss for loss, other in zip(losses, others, strict=True)]
    if not all(map(math.isfinite, gains)):  # one of the two has diverged
        return all(map(math.isfinite, losses))
    return len(gains) > 1 and fmean(gains) > EVIDENCE * stdev(gains) / math.sqrt(len(gains))
