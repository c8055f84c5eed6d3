"""How good each member's standalone model is, judged from its answers to the probes.

First decide whose answers are better than chance. Then estimate those members' balanced accuracy,
and give one and the same figure to members that the probes can't tell apart.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairmesh.protocol.ledger.opinions import SCALE

Labels = NDArray[np.int16]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

NO_ANSWER = -1
LEAST_BELIEF = 200  # for a member that beats chance, however narrowly
UNTESTED_BELIEF = 5_000  # for everyone, when the answers hold nothing to rank them by
# In standard deviations: evidence that chance gives about once in 10,000 tries, and once in 150.
SURE = 3.7
LIKELY = 2.5
# A member knows a class if it gives it at least this fraction of an even share of its answers.
KNOWN_SHARE = 0.05
# On inputs unlike their data, equally good models differ by quirks that no number of probes averages
# out. Their deviation grows steeply as even the best member nears chance; this is its fitted scale.
QUIRK = 0.33


@dataclass(frozen=True)
class Score:
    """In basis points. Uncertainty is the remainder to 10,000."""

    belief: int
    disbelief: int


def score(
    answers: Labels,
    classes: int,
    *,
    truth: Labels | None = None,
    publishers: NDArray[np.integer] | None = None,
) -> list[Score]:
    """Belief is a member's balanced accuracy above chance, and disbelief is its error rate.

    `answers` has a row for each member and a column for each probe. `publishers` holds, for each
    probe, the row of the member that made it, or -1.
    """
    if publishers is None:
        publishers = np.full(answers.shape[1], -1)
    own = publishers == np.arange(len(answers))[:, None]
    answers = np.where(own | (answers < 0) | (answers >= classes), NO_ANSWER, answers).astype(np.int16)
    answered = (answers != NO_ANSWER).any(1)
    scores = [Score(0, SCALE if anything else 0) for anything in answered]
    varied = [member for member, row in enumerate(answers) if len(np.unique(row[row != NO_ANSWER])) > 1]

    passed = _better_than_chance(answers, classes, varied, truth)
    if not passed:
        # Members with different classes never agree, yet their answers depend on each other's.
        related = _main_group(answers, varied, _dependence, SURE)
        for member in related or varied or np.flatnonzero(answered).tolist():
            scores[member] = Score(UNTESTED_BELIEF, 0)
        return scores

    asked = _asked(answers, own, publishers)[passed]
    # Whoever failed has probably published junk.
    kept = ~np.isin(publishers, np.setdiff1d(np.flatnonzero(answered), passed))
    accuracy, variance = _accuracy(
        answers[passed][:, kept], asked[:, kept], classes, None if truth is None else truth[kept]
    )
    if (publishers >= 0).any():
        guessing = 1 - 1 / classes  # the error rate of chance
        variance += (QUIRK * guessing * ((1 - accuracy.max()) / guessing) ** 3) ** 2
    for member, value in zip(passed, _pool_equals(accuracy, variance).clip(0, 1), strict=True):
        belief = max(LEAST_BELIEF, round(SCALE * (value - 1 / classes)))
        scores[member] = Score(belief, min(SCALE - belief, round(SCALE * (1 - value))))
    return scores


def _better_than_chance(answers: Labels, classes: int, members: list[int], truth: Labels | None) -> list[int]:
    """A core that is surely right, and whoever follows its plurality. Outsiders have no vote in that."""
    if truth is None:
        # With few probes, a likely core is better than none, which would let everyone in.
        core = _main_group(answers, members, _agreement, SURE) or _main_group(
            answers, members, _agreement, LIKELY
        )
    else:
        core = [member for member in members if _agreement(answers[member], truth) > SURE]
    if not core:
        return []
    votes = _votes(answers[core], classes)
    plurality = np.where(votes.any(1), votes.argmax(1), NO_ANSWER).astype(np.int16)
    unknown = np.flatnonzero(~_known(answers[core], classes).any(0))

    def follows(row: Labels) -> bool:
        agreement = _agreement(row, plurality)
        # A member with few classes can agree on few probes, and on none if the core lacks its classes.
        novel = truth is None and np.isin(row, unknown).sum() > (row != NO_ANSWER).sum() / 4
        return agreement > SURE or ((novel or agreement > LIKELY) and _dependence(row, plurality) > SURE)

    return [member for member in members if member in core or follows(answers[member])]


def _main_group(
    answers: Labels, members: list[int], link: Callable[[Labels, Labels], float], evidence: float
) -> list[int]:
    """Members joined by significant links, if they are half or more and no other group is as large.

    Colluders link only to each other, so a minority of them forms a group of its own.
    """
    threshold = math.sqrt(evidence**2 + 2 * math.log(max(1, len(members) - 1)))  # each has many tries
    groups, left = [], list(members)
    while left:
        group = [left.pop(0)]
        for member in group:
            joined = [other for other in left if link(answers[member], answers[other]) > threshold]
            left = [other for other in left if other not in joined]
            group += joined
        groups.append(group)
    large = [group for group in groups if len(group) >= max(2, len(members) / 2)]
    return sorted(large[0]) if len(large) == 1 else []


def _crosstab(first: Labels, second: Labels) -> Floats:
    both = (first != NO_ANSWER) & (second != NO_ANSWER)
    size = int(max(first.max(), second.max())) + 1
    cells = first[both].astype(np.int64) * size + second[both]
    return np.bincount(cells, minlength=size * size).reshape(size, size).astype(np.float64)


def _agreement(first: Labels, second: Labels) -> float:
    """By how many standard deviations two rows agree more than they would if one were shuffled."""
    table = _crosstab(first, second)
    total = max(1.0, table.sum())
    rows, columns = table.sum(1) / total, table.sum(0) / total
    chance = rows @ columns
    variance = total * (chance + chance**2 - (rows * columns) @ (rows + columns))
    # Giving up one match keeps the normal approximation safe where matches are rare.
    return float((np.trace(table) - total * chance - 1) / math.sqrt(max(variance, 0.25)))


def _dependence(first: Labels, second: Labels) -> float:
    """Pearson's test of independence, in standard deviations."""
    table = _crosstab(first, second)
    table = table[table.sum(1) >= 5][:, table.sum(0) >= 5]  # the test fails on rare answers
    if min(table.shape) < 2:
        return 0.0
    expected = np.outer(table.sum(1), table.sum(0)) / max(1.0, table.sum())
    statistic = ((table - expected) ** 2 / np.maximum(expected, 1)).sum()
    return _deviations(statistic, (table.shape[0] - 1) * (table.shape[1] - 1))


def _deviations(chi_square: float, freedom: int) -> float:
    """The normal deviate that is as unlikely, by Wilson and Hilferty's cube root."""
    variance = 2 / (9 * freedom)
    return (math.cbrt(chi_square / freedom) - 1 + variance) / math.sqrt(variance)


def _asked(answers: Labels, own: Flags, publishers: NDArray[np.integer]) -> Flags:
    """The probes that each member is judged on. A gap among them counts as a wrong answer.

    Otherwise a member could skip what it finds hard. It may lack a third of the publishers outright,
    since a publisher can fail to deliver.
    """
    answered = answers != NO_ANSWER
    asked: Flags = ~own & answered.any(0)
    batches = [publishers == publisher for publisher in np.unique(publishers[publishers >= 0])]
    for row, given in zip(asked, answered, strict=True):
        lacking = [batch for batch in batches if row[batch].any() and not given[batch].any()]
        if len(lacking) <= max(1, len(batches) // 3):
            for batch in lacking:
                row[batch] = False
    return asked


def _one_hot(row: Labels, classes: int) -> Flags:
    flags: Flags = row[:, None] == np.arange(classes)
    return flags


def _votes(answers: Labels, classes: int) -> Floats:
    votes = np.zeros((answers.shape[1], classes))
    for row in answers:
        votes += _one_hot(row, classes)
    return votes


def _known(answers: Labels, classes: int) -> Flags:
    counts = np.stack([np.bincount(row[row != NO_ANSWER], minlength=classes) for row in answers])
    known: Flags = counts > KNOWN_SHARE * counts.mean(1, keepdims=True)
    return known


def _consensus(votes: Floats, voters: Floats) -> Floats:
    """How likely each probe is to be of each class, given the votes and how many could have cast them.

    A member that doesn't know a class says nothing against it, so a class that few know can still win.
    """
    support = np.minimum(votes / np.maximum(voters, 2), 1) ** 3
    likelihood: Floats = support / np.maximum(support.sum(1, keepdims=True), 1e-12)
    return likelihood


def _accuracy(answers: Labels, asked: Flags, classes: int, truth: Labels | None) -> tuple[Floats, Floats]:
    """Each member's balanced accuracy, and the variance of that estimate."""
    answered, known = answers != NO_ANSWER, _known(answers, classes)
    votes, voters = _votes(answers, classes), answered.T.astype(np.float64) @ known
    overall = _consensus(votes, voters) if truth is None else _one_hot(truth, classes).astype(np.float64)
    # Classes count alike, except those too rare to measure.
    balance = 1 / np.maximum(overall.sum(0), max(1, len(overall)) / (10 * classes))

    right, weights = np.zeros(answers.shape), np.zeros(answers.shape)
    for member, row in enumerate(answers):
        chosen = _one_hot(row, classes)
        others = votes - chosen, voters - np.outer(answered[member], known[member])
        labels = _consensus(*others) if truth is None else overall
        weights[member] = labels @ balance * asked[member]
        right[member] = (labels * chosen) @ balance / np.maximum(labels @ balance, 1e-12)
    weights /= np.maximum(weights.sum(1, keepdims=True), 1e-12)

    # Members are judged on different probes, so each figure is corrected for how easy its probes were.
    judged = weights > 0
    accuracy = plain = (weights * right).sum(1)
    for _ in range(5):
        ease = ((right - accuracy[:, None]) * judged).sum(0) / np.maximum(judged.sum(0), 1)
        accuracy = plain + (weights.mean(0) - weights) @ ease
    # Being better at one class than at another is no error, since the classes' weights are fixed.
    errors = weights * (right - accuracy[:, None] - ease)
    by_class = errors @ overall / np.maximum(weights @ overall, 1e-12)
    errors -= weights * (by_class @ overall.T)
    freedom = max(1, len(answers) - 1) * max(1, len(overall) - overall.any(0).sum())
    return accuracy, (errors**2).sum(1) * errors.size / freedom


def _pool_equals(values: Floats, variances: Floats, evidence: float = LIKELY) -> Floats:
    """Split members at the widest gap until no group's spread exceeds its noise; each gets its mean.

    Each difference found makes further ones likelier, so they need less evidence.
    """
    spread = float(((values - values.mean()) ** 2).sum() / max(variances.mean(), 1e-12))
    if len(values) == 1 or _deviations(spread, len(values) - 1) < evidence:
        return np.full(len(values), values.mean())
    cuts = np.unique(values)[:-1]
    cut = min(cuts, key=lambda at: sum(len(v) * v.var() for v in (values[values <= at], values[values > at])))
    pooled = np.empty(len(values))
    for side in (values <= cut, values > cut):
        pooled[side] = _pool_equals(values[side], variances[side], max(0, evidence - 1))
    return pooled
