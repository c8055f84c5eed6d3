"""The last step: fit the federation's model to a member's own rows, or fall back on its standalone model."""

import math
from dataclasses import replace

import numpy as np
import torch

from fairmesh.learning import metrics
from fairmesh.learning.learner import Learner, Weights
from fairmesh.learning.samples import Samples
from fairmesh.mechanisms.interface import Finish, Finisher
from fairmesh.mechanisms.turn import Memory, Site, Turn

EVIDENCE = 1.5  # standard errors by which another model must score better
_FOLDS = 16  # of the jackknife that estimates them


class Fitter(Finisher[Memory]):
    validates = True

    def finish(self, turn: Turn[Memory], general: Weights) -> Finish:
        site = turn.site
        models = candidates(site, general, turn.standalone)
        choice = choose(site.learner, models, site.validation) if site.validation else next(iter(models))
        return Finish(general, models[choice], choice)


def candidates(site: Site, general: Weights, standalone: Weights) -> dict[str, Weights]:
    """The first is the safest where there are few rows to judge by."""
    learner, rows, models = site.learner, site.samples, {"general": general}
    if not learner.privacy:  # the budget leaves no room for more training
        last = (site.rounds - 1) / site.rounds
        tuned = learner.train(general, rows, progress=last, seed=site.seed_for("tuning"))
        models["tuned"] = learner.calibrate(tuned, rows)
    # Worse than untrained on rows that it has seen, a model is ruined, whatever a few validation rows say.
    untrained = learner.loss(learner.calibrate(learner.initial, rows), rows)
    if not any(learner.loss(model, rows) < untrained for model in models.values()):
        return {"standalone": standalone}
    nearest, models["standalone"] = models.get("tuned", general), standalone
    blend = learner.calibrate(replace(nearest, values=nearest.values.lerp(standalone.values, 0.5)), rows)
    # Deep networks that were trained apart can have a ridge of high loss between them.
    ridge = learner.loss(blend, rows) > max(learner.loss(end, rows) for end in (nearest, standalone))
    return models if ridge else {"blend": blend} | models


def choose(learner: Learner, models: dict[str, Weights], rows: Samples) -> str:
    """By the task's own score. The loss would prefer a timid model to a bold one that is right more."""
    folds = min(_FOLDS, len(rows))
    kept = [torch.arange(len(rows)) % folds != fold for fold in range(folds)]
    outputs = {name: learner.outputs(model, rows.inputs) for name, model in models.items()}
    scores = {
        name: [metrics.score(learner.schema, learner.recipe, own[rest], rows.targets[rest]) for rest in kept]
        for name, own in outputs.items()
    }
    defined = all(learner.metric in part for parts in scores.values() for part in parts)
    metric = learner.metric if defined else "accuracy"  # AUC needs two classes
    series = {name: np.array([part.get(metric, 0) for part in parts]) for name, parts in scores.items()}
    chosen = next((name for name in models if outputs[name].isfinite().all()), "standalone")
    for name in models:
        gains = series[name] - series[chosen]
        if gains.mean() > EVIDENCE * gains.std() * math.sqrt(folds - 1):
            chosen = name
    return chosen
