"""Crashes, bad links and bad input. Rewrites the tables in docs/resilience.md, and fails if a check does."""

import argparse
import gc
import time
from collections import Counter

import cheats
import fuzzing
import kills
import links
import torch
from figures import publish, table
from machine import describe_machine
from schedules import Broken, explore
from schedules.plants import PLANTS, first_catch

SCHEDULES = 10_000
_OUTCOMES = ("call", "settled round", "retry", "void round", "join")


def schedules() -> str:
    happened, broken = Counter[str](), []
    gc.freeze()  # or each collection would walk through all of torch
    for seed in range(SCHEDULES):
        if seed % 500 == 0:
            print(f"{seed} schedules in {time.process_time():.0f} CPU s", flush=True)
        try:
            happened += explore(seed)
        except Broken as breach:
            broken.append(seed)
            print(f"schedule {seed}: {breach}", flush=True)
    outcomes = ", ".join(f"{name} {happened.pop(name):,}" for name in _OUTCOMES)
    faults = ", ".join(f"{name} {count:,}" for name, count in happened.most_common())
    if broken:
        raise SystemExit(f"{len(broken)} of {SCHEDULES} schedules broke a guarantee\n{faults}\n{outcomes}")
    rows = [["Schedules", f"{SCHEDULES:,}"], ["Broke a guarantee", len(broken)], ["Faults", faults]]
    return table(["", "Count"], [*rows, ["On the ledger", outcomes]])


def plants() -> str:
    caught = {name: first_catch(plant, range(SCHEDULES)) for name, plant in PLANTS.items()}
    if missed := [name for name, seed in caught.items() if seed is None]:
        raise SystemExit(f"the explorer missed: {missed}")
    return table(["Planted fault", "Schedules until caught"], [[n, seed + 1] for n, seed in caught.items()])


PARTS = {
    "schedules": schedules,
    "plants": plants,
    "kills": kills.measure,
    "links": links.measure,
    "fuzzing": fuzzing.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="default: every part")
    parser.add_argument("--fashion", help="folder of Fashion-MNIST's IDX files, to measure the cheats too")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.only or PARTS:
        print(markdown := PARTS[name](), flush=True)
        publish("resilience.md", name, f"{markdown}\n\n{describe_machine()}")
    if options.fashion:
        cheats.main(["--fashion", options.fashion])


if __name__ == "__main__":
    main()
