import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fairmesh.crypto.layout import BANDS, Layout
from fairmesh.mechanisms.bands.placement import Placement


def test_biases_and_the_output_layer_lie_in_the_first_four_bands():
    shares = Placement(Layout([128, 100_352, 64, 8192, 10, 640], seed=0)).shares
    assert torch.allclose(shares[[0, 2, 4, 5], :4].sum(1), torch.ones(4))
    assert (shares[5, :4] - 1 / 4).abs().max() < 0.06
    assert (shares[[1, 3]] - 1 / BANDS).abs().max() < 0.2 / BANDS


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from([0, 1, 3, 64, 65, 700, 20_000]), min_size=1, max_size=8).filter(sum))
def test_any_model_is_only_reordered_and_stays_within_its_declared_bounds(sizes):
    layout, generator = Layout(sizes, seed=1), torch.Generator().manual_seed(0)
    placement = Placement(layout)
    scales = 10 ** (6 * torch.rand(len(sizes), generator=generator))
    values = torch.randn(layout.size, generator=generator) * scales.repeat_interleave(torch.tensor(sizes))
    placed = placement.swap(values.clone())
    assert torch.equal(placed.sort().values, values.sort().values)
    assert (layout.peaks(placed) <= placement.widen(layout.peaks(values))).all()
    assert torch.equal(placement.swap(placed), values)
