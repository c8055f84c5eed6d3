"""The operator's routes, on a simulated network."""

import io
import json
import logging
import re

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from fairmesh.files import write_json
from fairmesh.node.dashboard import invitation
from fairmesh.node.dashboard.routes import STATIC
from fairmesh.node.logs import start_logging
from fairmesh.node.storage.home import Home
from tests.dashboards import TOKEN, app_of, chronicled
from tests.networks import small_experiment

ORIGIN = "http://127.0.0.1:7000"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def network():
    simulator, chronicle = chronicled(small_experiment(3, rounds=3))
    simulator.run()
    return simulator, chronicle


@pytest.fixture(scope="module")
def client(network):
    return TestClient(app_of(network[0].cores[0], network[1]), base_url=ORIGIN)


@pytest.fixture(scope="module")
def routes(client):
    """From the schema, so that a route added later is checked too."""
    paths = client.get("/openapi.json").json()["paths"]
    found = [(method, path) for path in paths for method in paths[path] if path != "/health"]
    assert len(found) >= 18
    return [(method, path.format(name="peer-1", topic="quality")) for method, path in found]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Cookie": f"token={TOKEN}"}, 401),
        (BEARER | {"Origin": "http://127.0.0.1:7001"}, 403),
        (BEARER | {"Origin": "null"}, 403),
        (BEARER | {"Host": "rebound.test:7000", "Origin": "http://rebound.test:7000"}, 403),
        (BEARER | {"Host": "127.0.0.1.rebound.test"}, 403),
    ],
)
def test_nothing_is_reachable_without_the_token_or_from_another_origin(client, routes, headers, status):
    for method, path in routes:
        response = client.request(method, path, params={"token": TOKEN}, headers=headers)
        assert response.status_code == status, path
        assert "access-control-allow-origin" not in response.headers
    assert not client.get("/status", headers=BEARER).json()["paused"]


def test_a_tunnel_may_use_any_local_name_and_port(client):
    for host in ("localhost:9", "[::1]:9", "127.0.0.1"):
        assert client.get("/status", headers=BEARER | {"Host": host, "Origin": f"http://{host}"}).is_success


def test_the_page_is_open_and_may_load_only_its_own_files(client):
    page = client.get("/")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert page.text == (STATIC / "index.html").read_text()
    assert all(client.get(path).is_success for path in re.findall('"(/static/.*?)"', page.text))
    assert client.get("/static/..%2Froutes.py").status_code == 404


def test_transactions_come_in_pages_and_as_csv(client, network):
    def numbers(**query):
        return [found["number"] for found in client.get("/transactions", params=query, headers=BEARER).json()]

    total = len(network[1].calls)
    assert numbers(limit=3) + numbers(limit=2, before=total - 2) == list(range(total, total - 5, -1))
    exported = client.get("/transactions.csv", params={"round": 2}, headers=BEARER).text.splitlines()[1:]
    assert {int(line.split(",")[0]) for line in exported} == set(numbers(round=2))
    for query, status in (("member=nobody", 404), ("transaction=x", 400), ("round=x", 422)):
        assert client.get(f"/transactions?{query}", headers=BEARER).status_code == status


def test_metrics_agree_with_the_status(client):
    status = client.get("/status", headers=BEARER).json()
    families = text_string_to_metric_families(client.get("/metrics", headers=BEARER).text)
    samples = {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}
    assert samples["fairmesh_rounds_settled",] == 3
    assert samples["fairmesh_phase", "finished"] == 1
    assert samples["fairmesh_credits_earned_total",] == status["member"]["earned"] > 0
    assert samples["fairmesh_score", "accuracy", "latest"] == status["latest"]["accuracy"]
    assert samples["fairmesh_tier",] == status["member"]["tier"] == 0
    assert samples["fairmesh_effective_rows",] == status["member"]["effective_rows"] > 0
    assert samples["fairmesh_rows_learnt_from",] == status["bought"] > status["member"]["effective_rows"]


def test_the_status_tells_of_the_audits(client):
    status = client.get("/status", headers=BEARER).json()
    assert status["reviews"][0].startswith("Round 1: audited")
    assert "sketch" in status["privacy"]["revealed"]


def test_only_the_nodes_own_member_is_addressed_as_you(client):
    def share(name):
        sections = client.get(f"/peers/{name}/explanation", headers=BEARER).json()
        return next(section["lines"][0] for section in sections if section["title"] == "Share")

    status = client.get("/status", headers=BEARER).json()
    assert share("peer-1") == status["summary"][0]
    assert share("peer-1").startswith(f"You gave {status['member']['effective_rows']} rows. Your model")
    assert share("peer-2").startswith("peer-2 gave ")


@pytest.mark.parametrize(
    ("mechanism", "options", "budget", "revealed"),
    [
        ("match", {}, None, "not differentially private"),
        ("match", {"choices": {"train_epsilon": 8}}, None, "within the training budget"),
        ("bands", {}, None, "on the public sample"),
        ("bands", {"probes": "private"}, 4, "synthetic probes"),
        ("fedavg", {}, None, "nothing"),
    ],
)
def test_the_status_says_what_a_benchmark_reveals(mechanism, options, budget, revealed):
    simulator, chronicle = chronicled(small_experiment(3, task={"mechanism": {"name": mechanism}}, **options))
    node = TestClient(app_of(simulator.cores[0], chronicle), base_url=ORIGIN)
    privacy = node.get("/status", headers=BEARER).json()["privacy"]
    assert privacy["probes_budget"] == budget
    assert revealed in privacy["benchmark_reveals"]


def test_every_json_response_is_typed_and_has_examples(client):
    schema = client.get("/openapi.json").json()
    for path, methods in schema["paths"].items():
        for operation in methods.values():
            body = operation["responses"]["200"]["content"].get("application/json")
            for name in re.findall(r"schemas/(\w+)", json.dumps(body)) if path != "/health" else ():
                assert "examples" in json.dumps(schema["components"]["schemas"][name]), name
            assert body is None or "$ref" in json.dumps(body), path


def test_only_a_terminal_is_shown_the_token(tmp_path):
    home, stream = Home(tmp_path), io.StringIO()
    write_json(home.access, {"url": ORIGIN, "token": TOKEN})
    assert TOKEN not in invitation(home, stream) and "--link" in invitation(home, stream)
    stream.isatty = lambda: True
    assert invitation(home, stream) == f"{ORIGIN}/#token={TOKEN}"


def test_a_message_cannot_forge_a_line_of_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    start_logging(tmp_path / "log", "north")
    logging.getLogger("fairmesh.node").warning('one\n{"level": "error"}')
    logging.getLogger("web3").info("a URL with a key")
    logging.root.handlers[0].close()
    (line,) = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert (line["level"], line["node"], line["message"]) == ("warning", "north", 'one\n{"level": "error"}')
