"""The fairness suite's own models, as a member would bring them."""

import re
import zlib
from pathlib import Path

import torch
from torch import Tensor, nn

from fairmesh.learning.recipe import Recipe
from fairmesh.learning.samples import Samples
from fairmesh.learning.schema import Schema
from fairmesh.learning.settings import TrainingSettings

CLASSES = ("ham", "spam")
WORDS, BUCKETS, WIDTH = 48, 4096, 16


def batch_norm_cnn(schema: Schema) -> nn.Module:
    channels, height, width = schema.input_shape
    layers: list[nn.Module] = []
    for before, after in ((channels, 16), (16, 32), (32, 64)):
        convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
        layers += [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(after), nn.ReLU()]
    head = nn.Linear(64 * (height // 8) * (width // 8), schema.outputs)
    return nn.Sequential(*layers, nn.Flatten(), head).to(memory_format=torch.channels_last)


class BagOfWords(nn.Module):
    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.embedding = nn.EmbeddingBag(BUCKETS, WIDTH, padding_idx=0)
        self.head = nn.Linear(WIDTH, schema.outputs)
        nn.init.normal_(self.embedding.weight, std=0.1)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.embedding(tokens.long()))


def read_messages(source: str) -> Samples:
    lines = [line.split("\t", 1) for line in Path(source).read_text("utf-8").split("\n") if line]
    tokens = torch.zeros(len(lines), WORDS, dtype=torch.int64)
    for row, (_, text) in zip(tokens, lines, strict=True):
        words = re.findall(r"\w+", text.lower())[:WORDS]
        row[: len(words)] = torch.tensor([1 + zlib.crc32(word.encode()) % (BUCKETS - 1) for word in words])
    return Samples(tokens, torch.tensor([CLASSES.index(label) for label, _ in lines]))


messages = Recipe(
    BagOfWords,
    dataset=read_messages,
    schema=Schema(kind="array", shape=(WORDS,), classes=CLASSES, unbalanced=True),
    training=TrainingSettings(optimizer="adam", learning_rate=0.005, class_balance=0.5),
)
