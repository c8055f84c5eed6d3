"""Crashes, bad links and bad input. Prints the tables of docs/resilience.md, and fails if a check does."""

import argparse
import gc
import time
from collections import Counter
from functools import partial

import fuzzing
import kills
import links
import torch
from figures import publish, table
from machine import describe_machine
from schedules import DEFAULT, Broken, explore
from schedules.plants import PLANTS, first_catch

SCHEDULES = 10_000
_PROBING, _PROBING_SHARE = "bands", 20  # the default sends no probes, so one in this many seeds runs again
_OUTCOMES = (
    *("call", "settled round", "retry", "void round", "join", "absence"),
    *("step up a tier", "step down a tier", "probes sent"),
)


def schedules(count: int) -> str:
    runs = [(seed, DEFAULT) for seed in range(count)]
    runs += [(seed, _PROBING) for seed in range(0, count, _PROBING_SHARE)]
    happened, broken, began = Counter[str](), 0, time.process_time()
    gc.freeze()  # or each collection would walk through all of torch
    for done, (seed, mechanism) in enumerate(runs):
        if done % 500 == 0:
            print(f"{done} schedules in {time.process_time() - began:.0f} CPU s", flush=True)
        try:
            happened += explore(seed, mechanism)
        except Broken as breach:
            broken += 1
            print(f"schedule {seed} of {mechanism}: {breach}", flush=True)
    outcomes = ", ".join(f"{name} {happened.pop(name, 0):,}" for name in _OUTCOMES)
    faults = ", ".join(f"{name} {times:,}" for name, times in happened.most_common())
    if broken:
        raise SystemExit(f"{broken} of {len(runs)} schedules broke a guarantee\n{faults}\n{outcomes}")
    rows = [
        ["Schedules", f"{count:,} of `{DEFAULT}`, {len(runs) - count:,} of `{_PROBING}`"],
        ["CPU seconds for each", f"{(time.process_time() - began) / len(runs):.2f}"],
        ["Broke a guarantee", broken],
        ["Faults", faults],
        ["What followed", outcomes],
    ]
    return table(["", "Count"], rows)


def plants() -> str:
    caught = {name: first_catch(plant, range(SCHEDULES)) for name, plant in PLANTS.items()}
    if missed := [name for name, seed in caught.items() if seed is None]:
        raise SystemExit(f"the explorer missed: {missed}")
    return table(["Planted fault", "Schedules until caught"], [[n, seed + 1] for n, seed in caught.items()])


def main() -> None:
    parts = {"plants": plants, "kills": kills.measure, "links": links.measure, "fuzzing": fuzzing.measure}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["schedules", *parts], action="append", help="default: every part")
    parser.add_argument("--schedules", type=int, default=SCHEDULES, help="how many seeds to run")
    parser.add_argument("--write", action="store_true", help="put the tables into docs/resilience.md")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.schedules < 1:
        parser.error("--schedules must be at least 1")
    parts = {"schedules": partial(schedules, options.schedules), **parts}
    for name in options.only or parts:
        print(markdown := parts[name](), flush=True)
        if options.write:
            publish("resilience.md", name, f"{markdown}\n\n{describe_machine()}")


if __name__ == "__main__":
    main()
