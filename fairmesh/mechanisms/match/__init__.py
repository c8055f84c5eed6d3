"""`match`, the default: a member gets a whole model, trained on as many of each other's rows as it gave."""

from fairmesh.mechanisms.defence import defended
from fairmesh.mechanisms.interface import Design, Mechanism, Pricing
from fairmesh.mechanisms.match.fingerprint import FingerprintScorer
from fairmesh.mechanisms.match.finishing import MatchFinisher
from fairmesh.mechanisms.match.models import TierModels
from fairmesh.mechanisms.match.parameters import MatchParameters
from fairmesh.mechanisms.match.rounds import MatchAggregator, MatchTrainer
from fairmesh.protocol.ledger.state import Market


def build(parameters: MatchParameters) -> Mechanism[TierModels]:
    mechanism = Mechanism(
        memory=TierModels,
        pricing=Pricing(Market.MATCH, parameters.prices().pack(), threshold=1),
        scorer=FingerprintScorer(parameters),
        trainer=MatchTrainer(parameters),
        aggregator=MatchAggregator(parameters),
        finisher=MatchFinisher(parameters),
    )
    return defended(mechanism, parameters.defence)


MATCH = Design("The others match your rows: a whole model for each tier.", MatchParameters, build)
