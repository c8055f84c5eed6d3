import csv
import pickle
import threading

import pytest

from fairmesh.errors import FairmeshError
from fairmesh.files import write_json
from fairmesh.lab import cluster, sweep
from fairmesh.lab.simulator import run_in_memory
from fairmesh.lab.spreading import spread
from tests.networks import report_of, small_experiment

SMALL = ("--peers", 3, "--rounds", 2, "--samples", 240)
GRID = ("--mechanism", "bands", "--mechanism", "fedavg", "--split", "dir:2", "--seed", 4, "--seed", 5)


def rows_of(out):
    with (out / "sweep.csv").open() as file:
        return list(csv.DictReader(file))


def as_a_worker_would(function, *arguments):
    function, arguments = pickle.loads(pickle.dumps((function, arguments)))
    return pickle.loads(pickle.dumps(function(*arguments)))


def test_each_cell_is_what_simulate_gives_and_is_run_once(cli, tmp_path, monkeypatch):
    out = tmp_path / "sweep"
    assert cli("sweep", *SMALL, *GRID, "--out", out)[0] == 0
    rows = rows_of(out)
    assert [(row["mechanism"], row["split"], row["seed"]) for row in rows] == [
        (mechanism, "dir:2", seed) for mechanism in ("bands", "fedavg") for seed in "45"
    ]
    cli(
        "simulate",
        *SMALL,
        "--mechanism",
        "fedavg",
        "--split",
        "dir:2",
        "--seed",
        5,
        "--out",
        tmp_path / "one",
    )
    alone = report_of(tmp_path / "one")
    assert report_of(out / "fedavg_dir-2_5") == alone
    assert float(rows[3]["mean_gain"]) == alone["scorecard"]["mean_gain"]

    runs = []
    monkeypatch.setattr(sweep, "run_in_memory", lambda *a, **k: runs.append(a) or run_in_memory(*a, **k))
    (out / "bands_dir-2_5" / "report.json").unlink()
    assert cli("sweep", *SMALL, *GRID, "--out", out)[0] == 0
    assert (len(runs), rows_of(out)) == (1, rows)
    status, _, error = cli("sweep", *SMALL, *GRID, "--rounds", 3, "--out", out)
    assert status == 1
    assert "holds another task (it has rounds = 2)" in error
    assert rows_of(out) == rows


def test_a_report_of_version_1_is_taken_as_it_is(cli, tmp_path, monkeypatch):
    assert cli("sweep", *SMALL, "--out", tmp_path)[0] == 0
    rows, report = rows_of(tmp_path), report_of(tmp_path / "match_pow_0")
    later = ("tier", "effective_rows", "own_standalone", "own_final", "choice", "standalone_with_probes")
    peers = [{name: peer[name] for name in peer if name not in later} for peer in report["peers"]]
    write_json(tmp_path / "match_pow_0" / "report.json", report | {"version": 1, "peers": peers})
    monkeypatch.setattr(sweep, "run_in_memory", None)
    assert cli("sweep", *SMALL, "--out", tmp_path)[0] == 0
    assert rows_of(tmp_path) == rows


def test_a_failed_run_is_named_and_the_others_go_on(cli, tmp_path, monkeypatch):
    def fail_once(experiment, **options):
        if experiment.outline.seed == 1:
            raise FairmeshError("=too few")
        return run_in_memory(experiment, **options)

    monkeypatch.setattr(sweep, "run_in_memory", fail_once)
    status, _, error = cli("sweep", *SMALL, "--seed", 1, "--seed", 2, "--baselines", "--out", tmp_path)
    assert status == 1
    assert "1 of 2 runs failed, the first being match_pow_1: =too few" in error
    failed, done = rows_of(tmp_path)
    assert (failed["error"], failed["fedavg"], done["error"]) == ("'=too few", "", "")
    assert 0 < float(done["fedavg"]) <= 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--mechanism", "match", "--mechanism", "../x"), "no mechanism '../x'"),
        (("--split", "iid", "--split", "even"), "unknown split 'even'"),
        (("--seed", 1, "--seed", -1), "seed"),
        (("--ray", "local"), "needs Ray"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_runs(refusal, tmp_path, monkeypatch, options, cause):
    monkeypatch.setattr(cluster, "find_spec", lambda name: None)
    assert cause in refusal("sweep", *options, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_files_is_left_alone(refusal, tmp_path):
    (tmp_path / "thesis.tex").touch()
    assert "holds other files" in refusal("sweep", "--out", tmp_path)


def test_spread_members_train_side_by_side_and_reach_the_same_results():
    together = threading.Barrier(4, timeout=60)

    def call(function, blueprint, method, *rest):
        if method == "train":
            together.wait()
        return as_a_worker_would(function, blueprint, method, *rest)

    experiment = small_experiment(4, cheats=["label-flip"], task={"mechanism": {"name": "fedavg"}})
    with cluster.waiting_on(call, 4) as workers:
        assert run_in_memory(spread(experiment, workers)) == run_in_memory(experiment)


def test_a_whole_run_can_travel_to_a_worker(tmp_path):
    cell = sweep.Cell("match", "iid", 0)
    with cluster.waiting_on(as_a_worker_would, 2) as workers:
        outcomes = sweep.sweep({cell: small_experiment}, tmp_path, workers, print, with_baselines=False)
    assert outcomes == {cell: run_in_memory(small_experiment())}
