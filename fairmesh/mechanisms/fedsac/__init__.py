"""FedSAC (Wang et al., 2024): a member gets a sub-model, whose neurons are worth as much as its reputation.

No server holds the global model. For each sub-model there is one sum, and sellers put into it only that
sub-model's weights, each divided by the number of members that hold it.
"""

from fairmesh.mechanisms.fedsac.neurons import Neurons
from fairmesh.mechanisms.fedsac.rounds import (
    FedSacAggregator,
    FedSacParameters,
    FedSacScorer,
    FedSacTrainer,
    SubModel,
)
from fairmesh.mechanisms.interface import Design, Finisher, Mechanism, Pricing
from fairmesh.mechanisms.settings import Sight
from fairmesh.mechanisms.turn import Site
from fairmesh.protocol.ledger.state import Market


def _check(site: Site) -> None:
    Neurons(site.learner)  # refuses a model that can't be cut


def build(parameters: FedSacParameters) -> Mechanism[SubModel]:
    return Mechanism(
        memory=SubModel,
        pricing=Pricing(Market.OPEN),  # the paper expels nobody
        scorer=FedSacScorer(),
        trainer=FedSacTrainer(parameters),
        aggregator=FedSacAggregator(parameters),
        finisher=Finisher(),
        check=_check,
        sees=Sight.SUM_PER_BUYER,
    )


FEDSAC = Design(
    "Nested sub-models by reputation, averaged weight by weight over the members that hold each.",
    FedSacParameters,
    build,
)
