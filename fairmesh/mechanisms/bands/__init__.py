"""`bands`: everyone adds to one sum, and buys as long a prefix of it as its answers to probes are worth."""

from fairmesh.errors import FairmeshError
from fairmesh.mechanisms.bands.parameters import BandParameters
from fairmesh.mechanisms.bands.rounds import BandAggregator, BandFinisher, BandTrainer
from fairmesh.mechanisms.defence import defended
from fairmesh.mechanisms.interface import Design, Mechanism, Pricing
from fairmesh.mechanisms.probing import THRESHOLD, ProbeScorer
from fairmesh.mechanisms.shared_sum import Holdings
from fairmesh.mechanisms.turn import Site
from fairmesh.protocol.ledger.prices import BandPrices
from fairmesh.protocol.ledger.state import Market


class _UnlabelledScorer(ProbeScorer):
    uses_labels = False


def _check(site: Site) -> None:
    if site.labelled_probes:
        raise FairmeshError(
            "bands can't price on a labelled sample, which a member could copy: drop --probes"
        )


def build(parameters: BandParameters) -> Mechanism[Holdings]:
    mechanism = Mechanism(
        memory=Holdings,
        pricing=Pricing(Market.BANDS, BandPrices(**parameters.prices.model_dump()), THRESHOLD),
        scorer=_UnlabelledScorer(),
        trainer=BandTrainer(),
        aggregator=BandAggregator(parameters.momentum),
        finisher=BandFinisher(),
        check=_check,
    )
    return defended(mechanism, parameters.defence)


PRICED_BANDS = Design("Credits buy a prefix of one shared sum.", BandParameters, build)
