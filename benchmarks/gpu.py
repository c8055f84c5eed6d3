"""Check the CUDA kernel against the CPU, bit for bit, and time it under ten keystreams.

Exits with 1 if a bit differs. Without a GPU, --tiny rehearses in Triton's interpreter.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np
import torch
from figures import parse, table

from fairmesh.crypto import cpu, gpu
from fairmesh.crypto.errors import CryptoError
from fairmesh.crypto.fixed_point import FULL_SCALE, declare, scales
from fairmesh.crypto.keystream import Stream
from fairmesh.crypto.layout import BANDS, Layout

MEMBERS = 10
TENSORS = 200


def measure(parameters: int, tensors: int, repeats: int, device: torch.device) -> dict[str, object]:
    from fairmesh.crypto import kernel  # after the choice of the interpreter

    def milliseconds(job: Callable[[], object]) -> float:
        times = []
        for _ in range(1 + repeats):
            start = time.perf_counter()
            job()
            torch.get_device_module(device).synchronize()
            times.append(time.perf_counter() - start)
        return 1000 * statistics.median(times[1:] or times)

    gpu.check_known_answer(device)
    host = torch.randn(1, parameters, generator=torch.Generator().manual_seed(0)) / 100
    values = host.to(device)
    layout = Layout([len(part) for part in host[0].tensor_split(tensors)], seed=0)
    levels = declare(layout.peaks(values[0]))
    weights = np.full(BANDS, 1 / MEMBERS)
    streams = [Stream(os.urandom(32), range(BANDS), (-1) ** other) for other in range(MEMBERS - 1)]
    streams += [Stream(os.urandom(32), range(band, band + 1), 1) for band in range(BANDS)]
    undo = [stream._replace(sign=-stream.sign) for stream in streams]

    [expected] = cpu.encrypt(host, [weights], [streams], layout, levels)
    [words] = gpu.encrypt(values, [weights], [streams], layout, levels)
    plain = cpu.decrypt(expected, undo, layout, levels, 1, torch.device("cpu"))
    unmasked = gpu.decrypt(expected, undo, layout, levels, 1, device).cpu()

    plan = gpu.make_plan(layout, scales(levels), [FULL_SCALE] * tensors, device)
    packed, factors = gpu.pack_streams([streams], device), torch.from_numpy(weights[None]).to(device)
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "Triton's interpreter",
        "parameters": parameters,
        "same_bits": levels == declare(layout.peaks(host[0]))
        and np.array_equal(words, expected)
        and torch.equal(unmasked.view(torch.int32), plain.view(torch.int32)),
        "kernel_ms": milliseconds(lambda: kernel.mask(values, factors, plan, packed, BANDS)),
        "mask_to_host_ms": milliseconds(lambda: gpu.encrypt(values, [weights], [streams], layout, levels)),
        "unmask_from_host_ms": milliseconds(lambda: gpu.decrypt(words, undo, layout, levels, 1, device)),
        "cpu_mask_ms": milliseconds(lambda: cpu.encrypt(host, [weights], [streams], layout, levels)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parameters", type=int, default=100_000_000)
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--json", action="store_true")
    options, page = parse(parser, "encryption.md")
    if options.repeats < 1 or options.parameters < TENSORS:
        parser.error(f"needs at least {TENSORS} parameters and 1 repeat")
    if not page.can_run("the kernel", None if find_spec("triton") else "Triton"):
        return
    on_gpu = page.can_run("the hardware", None if torch.cuda.is_available() else "a CUDA device")
    if not on_gpu:
        os.environ["TRITON_INTERPRET"] = "1"
    size = (1000, 3, 0) if options.tiny else (options.parameters, TENSORS, options.repeats)
    try:
        report = measure(*size, torch.device("cuda" if on_gpu else "cpu"))
    except CryptoError as error:
        sys.exit(str(error))
    cells = [(name, f"{value:.1f}" if isinstance(value, float) else value) for name, value in report.items()]
    page.show(
        "gpu", table(("Figure", "Value"), cells), json.dumps(report, indent=2) if options.json else None
    )
    sys.exit(0 if report["same_bits"] else 1)


if __name__ == "__main__":
    main()
