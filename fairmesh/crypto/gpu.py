"""Masking on a CUDA device: lays out the kernel's tables, and moves ciphertext through pinned memory."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from fairmesh.crypto import cpu
from fairmesh.crypto.errors import BrokenSum, CryptoError
from fairmesh.crypto.fixed_point import FULL_SCALE, MAX_LEVEL, explain_refusal, reaches, scales
from fairmesh.crypto.hashing import tagged_hash
from fairmesh.crypto.keystream import Stream, streams_by_band
from fairmesh.crypto.layout import BANDS, Layout, Words
from fairmesh.crypto.transfer import Transfer

if TYPE_CHECKING:
    from fairmesh.crypto.kernel import Plan, Streams


@cache
def is_ready(device: torch.device) -> bool:
    """Whether the kernel serves this device. Where torch comes without Triton, the CPU does the work."""
    if device.type != "cuda" or not find_spec("triton"):
        return False
    check_known_answer(device)
    return True


def encrypt(
    values: torch.Tensor,
    weights: Sequence[NDArray[np.float64]],
    streams: Sequence[Sequence[Stream]],
    layout: Layout,
    levels: bytes,
) -> list[Words]:
    return [transfer.read() for transfer in start_encrypting(values, weights, streams, layout, levels)]


def start_encrypting(
    values: torch.Tensor,
    weights: Sequence[NDArray[np.float64]],
    streams: Sequence[Sequence[Stream]],
    layout: Layout,
    levels: bytes,
) -> list[Transfer]:
    from fairmesh.crypto import kernel

    device = values.device
    padded = torch.from_numpy(np.stack([np.pad(row, (0, BANDS - len(row))) for row in weights])).to(device)
    plan = make_plan(layout, scales(levels), [FULL_SCALE] * len(levels), device)
    bands = max(1, *map(len, weights))
    words, faults = kernel.mask(values.contiguous(), padded, plan, pack_streams(streams, device), bands)
    for row, fault in zip(values, faults.tolist(), strict=True):
        if fault != kernel.NO_FAULT:
            raise explain_refusal(row, layout, fault)
    return [
        Transfer.start(row[: len(own) * layout.band_length]) for row, own in zip(words, weights, strict=True)
    ]


def decrypt(
    summed: Words,
    streams: Sequence[Stream],
    layout: Layout,
    levels: bytes,
    sellers: int,
    device: torch.device,
) -> torch.Tensor:
    from fairmesh.crypto import kernel

    if not len(summed):
        return torch.zeros(layout.size, device=device)
    host = torch.empty((1, len(summed)), dtype=torch.int32, pin_memory=device.type == "cuda")
    host.numpy()[0] = summed.view(np.int32)
    words = host.to(device, non_blocking=True)
    plan = make_plan(layout, [1 / scale for scale in scales(levels)], reaches(levels, sellers), device)
    values, faults = kernel.unmask(words, plan, pack_streams([streams], device), layout.size)
    if faults.item() != kernel.NO_FAULT:
        raise BrokenSum
    return values[0]


def make_plan(layout: Layout, steps: list[float], limits: list[int], device: torch.device) -> "Plan":
    from fairmesh.crypto.kernel import TILE_VALUES, Plan

    end = BANDS * layout.band_length
    starts = torch.tensor([*layout.starts, end + TILE_VALUES], device=device)
    return Plan(
        slots=torch.from_numpy(layout.slots).to(device, torch.int32),
        offsets=torch.from_numpy(layout.offsets).to(device),
        starts=starts,
        first_tensors=torch.searchsorted(starts, torch.arange(0, end, TILE_VALUES, device=device), right=True)
        - 1,
        steps=torch.tensor([*steps, 0], dtype=torch.float64, device=device),
        reaches=torch.tensor([*limits, 0], dtype=torch.int32, device=device),
    )


def pack_streams(updates: Sequence[Sequence[Stream]], device: torch.device) -> "Streams":
    """Stack each band's streams, so that the 64 paywall streams of a seller cost one pass between them."""
    from fairmesh.crypto.kernel import Streams

    stacks = [streams_by_band(streams) for streams in updates]
    depth = max(1, *(len(stack) for by_band in stacks for stack in by_band))
    idle = [Stream(bytes(32), range(0), 0)] * depth
    table = [s for by_band in stacks for stack in by_band for s in (*stack.values(), *idle[len(stack) :])]
    keys = torch.frombuffer(bytearray().join(stream.key for stream in table), dtype=torch.int32)
    signs = torch.tensor([stream.sign for stream in table], dtype=torch.int32)
    return Streams(
        keys.view(-1, BANDS, depth, 8).permute(0, 2, 3, 1).contiguous().to(device),
        signs.view(-1, BANDS, depth).permute(0, 2, 1).contiguous().to(device),
    )


def check_known_answer(device: torch.device) -> None:
    """Hold the kernel to OpenSSL and numpy, on ties, subnormals, huge floats and a partial prefix."""
    layout, levels = Layout([1500, 700, 500, 3], seed=0), bytes([33, 1, MAX_LEVEL, 0])
    ramp = torch.linspace(-1, 1, 500, dtype=torch.float64)
    ties = torch.arange(-500, 500) * 2.0**-30
    parts = [ramp, ties, ramp * 2.0**-128, ramp[:200] * 2.0**-140, ramp * 2.0**127, torch.zeros(3)]
    values = torch.cat(parts).float()[None]
    weights = [np.resize([0.5, 1 / 3, 1.0], 61)]
    spans = [(range(61), 1), (range(7, 40), -1), (range(60, 61), 1)]
    streams = [Stream(tagged_hash("known-answer", bytes(bands)), bands, sign) for bands, sign in spans]
    undo = [stream._replace(sign=-stream.sign) for stream in streams]
    [words] = cpu.encrypt(values, weights, [streams], layout, levels)
    plain = cpu.decrypt(words, undo, layout, levels, 1, torch.device("cpu"))
    mismatch = CryptoError(
        f"masking on {device} gives other bits than on the CPU; use the CPU on this machine"
    )
    try:
        [masked] = encrypt(values.to(device), weights, [streams], layout, levels)
        unmasked = decrypt(words, undo, layout, levels, 1, device).cpu()
    except CryptoError as refusal:
        raise mismatch from refusal
    if masked.tobytes() != words.tobytes() or unmasked.numpy().tobytes() != plain.numpy().tobytes():
        raise mismatch
