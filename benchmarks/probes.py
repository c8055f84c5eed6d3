"""How closely belief follows standalone test accuracy, by kind of probe and by estimator.

Standalone models are cached. Privacy noise comes from the operating system, so the private rows move a
little from run to run.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from figures import parse, table
from platformdirs import user_cache_path
from stand_ins import SITES, write_heart, write_images
from torch import Tensor

from fairmesh.learning.data import draft_schema, load
from fairmesh.learning.learner import Learner
from fairmesh.learning.probes.answers import answer
from fairmesh.learning.probes.bins import truth_of
from fairmesh.learning.probes.generator import draw_probes, fit_generator
from fairmesh.learning.probes.settings import DEFAULT_DELTA, DEFAULT_EPSILON, ProbeSettings
from fairmesh.learning.probes.wire import read_probes
from fairmesh.learning.recipe import builtin_recipe
from fairmesh.learning.samples import Samples, pool
from fairmesh.learning.schema import DataSettings, Schema
from fairmesh.learning.settings import default_model, default_training
from fairmesh.learning.splits import hold_out, split
from fairmesh.learning.weights import Weights
from fairmesh.mechanisms.scoring import score

ROUNDS = 10
HEART = DataSettings(
    columns=("age", *(f"finding{number}" for number in range(12)), "disease"),
    label="disease",
    labels={"2": "1", "3": "1", "4": "1"},
)


class Size(NamedTuple):
    seeds: tuple[int, ...] = (0, 1, 2)
    splits: tuple[str, ...] = ("pow", "cla", "dir:1", "dir:3")
    members: int = 10
    samples: int = 20_000
    public: int = 2000
    probes: int = 10_000
    draws: int = 5  # of privacy noise, for the hospitals


TINY = Size(seeds=(0,), splits=("pow",), members=3, samples=150, public=200, probes=750, draws=1)


@dataclass
class Consortium:
    learner: Learner
    shards: list[Samples]
    models: list[Weights]

    def answers(self, probes: Tensor) -> np.ndarray:
        return self.each(lambda model, own: answer(self.learner, model, own, probes))

    def each(self, label: Callable[[Weights, Samples], np.ndarray]) -> np.ndarray:
        return np.array([label(*member) for member in zip(self.models, self.shards, strict=True)], np.int16)

    def argmax(self, model: Weights, probes: Tensor, shift: Tensor | float = 0.0) -> np.ndarray:
        return (self.learner.outputs(model, probes) - shift).argmax(1).numpy()

    def private_probes(self, settings: ProbeSettings) -> tuple[Tensor, np.ndarray]:
        schema, quota, batches = self.learner.schema, settings.count // len(self.shards), []
        for shard in self.shards:
            blob = fit_generator(schema, shard, settings, epsilon=DEFAULT_EPSILON, delta=DEFAULT_DELTA)
            batches.append(read_probes(schema, draw_probes(schema, blob, quota), quota).inputs)
        return torch.cat(batches), np.arange(len(batches)).repeat(quota)


def convene(schema: Schema, shards: list[Samples], seed: int, folder: Path) -> Consortium:
    learner = Learner(schema, builtin_recipe(default_model(schema)), default_training(schema), seed)
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{member}.safetensors" for member in range(len(shards))]
    for member, (shard, file) in enumerate(zip(shards, files, strict=True)):
        if not file.exists():
            file.write_bytes(learner.train_alone(shard, rounds=ROUNDS, seed=100 * seed + member).to_bytes())
    return Consortium(learner, shards, [Weights.from_bytes(file.read_bytes()) for file in files])


def beliefs(answers: np.ndarray, classes: int, **known: np.ndarray) -> np.ndarray:
    return np.array([each.belief for each in score(answers, classes, **known)])


def rivals(answers: np.ndarray, classes: int, publishers: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Balanced agreement with two other references, each leaving out the member's own vote."""
    counted = (publishers != np.arange(len(answers))[:, None])[..., None]
    votes = torch.from_numpy((answers[..., None] == np.arange(classes)) & counted).float()
    others = votes.sum(0) - votes
    leading = (others == others.amax(2, keepdim=True)).float()
    labels = votes.sum(0) / votes.sum((0, 2))[:, None]
    for _ in range(10):
        confusion = labels.T @ votes + 0.5
        evidence = votes @ (confusion / confusion.sum(2, keepdim=True)).log().mT
        total = evidence.sum(0) + (labels.mean(0) + 1e-3).log()
        labels = total.softmax(1)
    references = {"plurality": leading / leading.sum(2, True), "Dawid-Skene": (total - evidence).softmax(2)}
    for name, reference in references.items():
        sizes = (reference * torch.from_numpy(counted)).sum(1)
        balance = 1 / sizes.clamp(min=len(publishers) / (10 * classes))
        yield name, (((votes * reference).sum(1) * balance).sum(1) / (sizes * balance).sum(1)).numpy()


def estimates(
    group: Consortium, public: Samples, count: int, *, dpgan: bool
) -> Iterator[tuple[str, np.ndarray]]:
    classes, answers = group.learner.schema.outputs, group.answers(public.inputs)
    yield "public, labelled", beliefs(answers, classes, truth=truth_of(group.learner.schema, public.targets))
    yield "public, unlabelled", beliefs(answers, classes)
    for name, values in rivals(answers, classes, np.full(len(public), -1)):
        yield f"the same, by {name}", values

    probes, publishers = group.private_probes(ProbeSettings(count=count))
    answers, few = group.answers(probes), slice(None, None, 5)
    yield "`statistics`, 2,000 probes", beliefs(answers[:, few], classes, publishers=publishers[few])
    yield "`statistics`, 10,000 probes", beliefs(answers, classes, publishers=publishers)
    for name, values in rivals(answers, classes, publishers):
        yield f"10,000, by {name}", values

    def corrected(model: Weights, own: Samples) -> np.ndarray:
        counts = own.targets.bincount(minlength=classes)
        return group.argmax(model, probes, counts.log().masked_fill(counts == 0, torch.inf))

    yield "10,000, class prior removed", beliefs(group.each(corrected), classes, publishers=publishers)
    if dpgan:
        probes, publishers = group.private_probes(ProbeSettings(count=count, generator="dpgan"))
        yield "`dpgan`, 10,000, seed 0 only", beliefs(group.answers(probes), classes, publishers=publishers)


def compare_images(sources: dict[str, str], cache: Path, size: Size) -> str:
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, source in sources.items():
        schema = draft_schema([source], DataSettings()).schema
        loaded = load(source, schema, DataSettings())
        for kind, seed in product(size.splits, size.seeds):
            test, public = hold_out(loaded.test, size.public, seed)
            shards = split(loaded.train, size.members, kind, size.samples, seed)
            group = convene(schema, shards, seed, cache / f"{name}-{kind}-{seed}")
            accuracy = [group.learner.evaluate(model, test)["accuracy"] for model in group.models]
            for row, values in estimates(group, public, size.probes, dpgan=(kind, seed) == ("pow", 0)):
                pearson = statistics.correlation(values.tolist(), accuracy) if np.ptp(values) else 0.0
                found[row][f"{name} `{kind}`"].append(pearson)
    columns = [f"{name} `{kind}`" for name, kind in product(sources, size.splits)]
    rows = [
        [row, *(f"{np.mean(cells[column]):.2f}" if column in cells else "" for column in columns)]
        for row, cells in found.items()
    ]
    return table(["Probes", *columns], rows)


def heart_beliefs(group: Consortium, test: Samples) -> dict[str, np.ndarray]:
    probes, publishers = group.private_probes(ProbeSettings())
    learner = group.learner
    answers = {
        "as trained": group.each(lambda model, _: group.argmax(model, probes)),
        "class prior removed": group.each(
            lambda model, own: group.argmax(model, probes, own.targets.bincount().log())
        ),
        "second model, balanced classes": group.each(
            lambda _, own: group.argmax(
                learner.train_alone(own, rounds=ROUNDS, seed=0, balanced=True), probes
            )
        ),
        "centred (in use)": group.answers(probes),
    }
    found = {name: beliefs(rows, 2, publishers=publishers) for name, rows in answers.items()}
    truth = truth_of(learner.schema, test.targets)
    return found | {"centred, labelled public sample": beliefs(group.answers(test.inputs), 2, truth=truth)}


def compare_heart(folder: Path, cache: Path, size: Size) -> str:
    files = [str(folder / f"processed.{site}.data") for site in SITES]
    schema = draft_schema(files[:1], HEART).schema
    sites, runs = [load(file, schema, HEART).train for file in files], []
    for seed in size.seeds:
        shards, held = zip(*(hold_out(site, len(site) // 5, seed) for site in sites), strict=True)
        group = convene(schema, list(shards), seed, cache / f"heart-{seed}")
        runs += [heart_beliefs(group, pool(held)) for _ in range(size.draws)]
    rows = [[name, *np.min([run[name] for run in runs], 0)] for name in runs[0]]
    return table(["Answers", *SITES], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion", help="folder of Fashion-MNIST's IDX files")
    parser.add_argument("--mnist", help="folder of MNIST's IDX files")
    parser.add_argument("--heart", type=Path, help="folder of UCI's processed.*.data files")
    parser.add_argument("--cache", type=Path, default=user_cache_path("fairmesh") / "probe-benchmark")
    options, page = parse(parser, "probes.md", needs=["fashion", "mnist", "heart"])
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        if options.tiny:
            cache, size = Path(scratch), TINY
            heart, sources = write_heart(cache), {"Digits": write_images(cache)}
        else:
            cache, size = options.cache, Size()
            heart, sources = options.heart, {"Fashion": options.fashion, "MNIST": options.mnist}
        page.show("heart", compare_heart(heart, cache, size))
        page.show("correlation", compare_images(sources, cache, size))


if __name__ == "__main__":
    main()
