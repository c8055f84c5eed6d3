"""A trained model as a folder that outlives the run: weights for plain torch, and how to feed them."""

from pathlib import Path
from typing import Literal

import safetensors.torch
from pydantic import Field

from fairmesh.errors import FairmeshError
from fairmesh.files import read_versioned, write_atomically
from fairmesh.learning.learner import Learner, Weights
from fairmesh.learning.schema import DataSettings, Schema
from fairmesh.learning.settings import ModelSettings
from fairmesh.settings import Settings, validated

WEIGHTS_FILE = "model.safetensors"
CARD_FILE = "model.json"


class ModelCard(Settings):
    version: Literal[1] = 1
    model: ModelSettings
    data: DataSettings
    data_schema: Schema = Field(alias="schema")


def export_model(
    folder: Path, learner: Learner, weights: Weights, model: ModelSettings, data: DataSettings
) -> None:
    card = ModelCard(model=model, data=data, schema=learner.schema)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise FairmeshError(f"can't create {folder}: {error.strerror}") from error
    # The card is the same for every round of a task, so a crash between the writes leaves a whole model.
    write_atomically(folder / WEIGHTS_FILE, safetensors.torch.save(learner.state_dict(weights)), private=True)
    text = card.model_dump_json(indent=2, by_alias=True, exclude_none=True) + "\n"
    write_atomically(folder / CARD_FILE, text.encode(), private=True)


def read_card(folder: Path) -> ModelCard:
    path = folder / CARD_FILE
    if not path.is_file():
        raise FairmeshError(f"{folder} is not a model folder: it has no {CARD_FILE}")
    return validated(ModelCard, read_versioned(path), str(path))
