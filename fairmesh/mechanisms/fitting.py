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
        site = turn.site
        if site.validation is None:
            return Finish(general, general)
        models = candidates(site, general, turn.standalone)
        choice = choose(site, models, site.validation)
        return Finish(general, models[choice], choice)


def candidates(site: Site, general: Weights, standalone: Weights) -> dict[str, Weights]:
    """The first is kept unless another is clearly better. With few rows to judge by, the blend is the safest."""
    learner, name, tuned = site.learner, "general", general
    if not learner.privacy:  # the budget leaves no room for more training
        last = (site.rounds - 1) / site.rounds
        trained = learner.train(general, site.samples, progress=last, seed=site.seed_for("tuning"))
        name, tuned = "tuned", learner.calibrate(trained, site.samples)
    blend = replace(tuned, values=tuned.values.lerp(standalone.values, 0.5))
    return {"blend": learner.calibrate(blend, site.samples), name: tuned, "standalone": standalone}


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
