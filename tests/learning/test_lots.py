from collections import Counter

import numpy as np
import pytest
import torch

from fairmesh.learning.data import draft_schema, load
from fairmesh.learning.lots import draw_lots, set_aside
from fairmesh.learning.samples import Samples, pool
from fairmesh.learning.schema import DataSettings


def made(kind, count=303):
    generator = torch.Generator().manual_seed(0)
    classes = torch.randint(2, (count,), generator=generator)
    if kind == "images":
        return Samples(torch.randint(256, (count, 3, 4, 5), generator=generator, dtype=torch.uint8), classes)
    if kind == "copies":
        return Samples(torch.randint(2, (count, 2), generator=generator).float(), classes)
    table = torch.randn(count, 14, generator=generator)
    return (
        Samples(table[:, :13].bfloat16(), classes) if kind == "half" else Samples(table[:, :13], table[:, 13])
    )


def listed(samples):
    return list(zip(map(tuple, samples.inputs.flatten(1).tolist()), samples.targets.tolist(), strict=True))


def sides(samples, seed=0):
    return [listed(side) for side in set_aside(samples, 0.2, seed)]


every_kind = pytest.mark.parametrize("kind", ["table", "images", "copies", "half"])


@every_kind
def test_the_order_of_a_file_changes_nothing_and_the_seed_does(kind):
    samples = made(kind)
    rest, held = sides(samples)
    assert sorted(rest + held) == sorted(listed(samples))
    assert sides(samples.take(torch.randperm(303, generator=torch.Generator().manual_seed(1)))) == [
        rest,
        held,
    ]
    assert sorted(sides(samples, seed=1)[1]) != sorted(held)


@every_kind
def test_removing_a_row_changes_that_row_on_one_side(kind):
    samples = made(kind)
    whole = [Counter(side) for side in sides(samples)]
    for place, row in list(enumerate(listed(samples)))[::3]:
        fewer = [Counter(side) for side in sides(samples.take(torch.arange(303) != place))]
        assert [lost for before, after in zip(whole, fewer, strict=True) for lost in before - after] == [row]
        assert all(after <= before for before, after in zip(whole, fewer, strict=True))


@every_kind
def test_a_longer_file_keeps_the_lots_of_a_shorter_one(kind):
    samples = made(kind, 2500)
    lots = draw_lots(samples, 0)
    for count in (0, 1, 303, 1025):
        assert torch.equal(draw_lots(samples.take(slice(count)), 0), lots[:count])


@every_kind
def test_lots_are_distinct_and_even(kind):
    lots = draw_lots(made(kind, 10_000), -7)
    assert len(lots.unique()) == 10_000
    assert 0 <= lots.min() < lots.max() < 1
    assert lots.histc(5, 0, 1).tolist() == pytest.approx([2000] * 5, rel=0.08)


def test_copies_fall_on_both_sides_in_proportion():
    rest, held = map(Counter, sides(made("copies", 8000)))
    assert [held[row] / (held[row] + rest[row]) for row in rest] == pytest.approx([0.2] * 8, abs=0.05)


def test_the_last_pixel_and_the_label_count_and_the_memory_format_does_not():
    images = made("images", 1)
    other_pixel = Samples(images.inputs.clone(), images.targets)
    other_pixel.inputs[0, -1, -1, -1] += 1
    variants = [images, other_pixel, Samples(images.inputs, 1 - images.targets)]
    lots = torch.cat([draw_lots(variant, 0) for variant in variants])
    assert len(lots.unique()) == 3
    together = pool(variants)
    strided = Samples(together.inputs.contiguous(memory_format=torch.channels_last), together.targets)
    assert torch.equal(draw_lots(strided, 0), lots)


@pytest.mark.parametrize(("count", "share"), [(303, 0), (303, 1), (1, 0.5), (0, 0.2)])
def test_nothing_is_set_aside_rather_than_everything(count, share):
    rest, held = set_aside(made("table", count), share, 0)
    assert (len(rest), held) == (count, None)


@pytest.mark.parametrize("suffix", ["csv", "npz"])
def test_a_row_keeps_its_lot_under_a_schema_drafted_from_another_length_of_file(tmp_path, suffix):
    values = np.random.default_rng(0).normal(size=(303, 3)).round(3)
    values[0] = 9  # leaving it out moves every scale
    lots, schemas, settings = [], [], DataSettings(task="regression")
    for rows in (values, values[1:]):
        path = tmp_path / f"{len(rows)}.{suffix}"
        if suffix == "npz":
            np.savez(path, x=rows[:, :2], y=rows[:, 2])
        else:
            lines = [f"{a:.4f},{b:.4f},{'up' if a > 0 else 'down'},{y:.4f}" for a, b, y in rows]
            path.write_text("\n".join(["a,b,way,y", *lines]))
        schemas.append(draft_schema([str(path)], settings).schema)
        lots.append(draw_lots(load(str(path), schemas[-1], settings).train, 0))
    assert schemas[0] != schemas[1] and torch.equal(lots[0][1:], lots[1])
