"""Other chains for tests: Ganache, a proxy that behaves like a Besu endpoint, and a tiny contract."""

import functools
import json
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from eth_abi import encode
from eth_account import Account
from eth_utils import keccak

from fairmesh.chain.local.toolchain import install_packages, node_environment
from scripts.build_contracts import ROOT, compile_contract
from tests.networks import wait_until

GAS = 1_000_000
ALICE, BOB, STRANGER = (Account.from_key(keccak(text=name)) for name in ("alice", "bob", "stranger"))


def post(url, body, headers=None, method="POST"):
    """The HTTP status and body of one request."""
    connection = HTTPConnection(urlsplit(url).netloc, timeout=60)
    try:
        connection.request(method, "/", body, {"Content-Type": "application/json", **(headers or {})})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def reply(url, method, *params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return json.loads(post(url, json.dumps(request))[1])


def ask(url, method, *params):
    answer = reply(url, method, *params)
    assert "error" not in answer, answer
    return answer["result"]


def fund(url, *addresses):
    """Give each address a million ether on Ganache. Each gift mines a block."""
    for address in addresses:
        ask(url, "evm_setAccountBalance", address, hex(10**24))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def ganache(funded=(), *, block_time=0, gas_limit=30_000_000):
    """Yield the URL of a fresh Ganache. Gas has a price there, so only `funded` addresses can send."""
    environment = node_environment()
    install_packages(ROOT, ROOT, environment)
    port = free_port()
    options = {
        "server.host": "127.0.0.1",
        "server.port": port,
        "chain.hardfork": "shanghai",
        "wallet.totalAccounts": 1,
        "miner.blockTime": block_time,
        "miner.blockGasLimit": gas_limit,
        "logging.quiet": "true",
    }
    command = [ROOT / "node_modules/.bin/ganache", *(f"--{name}={value}" for name, value in options.items())]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_until(lambda: process.poll() is not None or _answers(url), seconds=90)
            fund(url, *funded)
            yield url
        finally:
            process.kill()


def _answers(url):
    try:
        return ask(url, "eth_chainId")
    except OSError:
        return False


@contextmanager
def serve(respond):
    """Yield the URL of a server. `respond(request)` gives (status, headers, body), or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            answer = respond(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if answer:
                status, headers, body = answer
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(body)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def proxy(upstream, alter):
    """Yield a URL that answers `alter(method, params, forward)`: a reply, or None to hang up."""

    def respond(request):
        method, params = request["method"], request["params"]
        answer = alter(method, params, lambda: reply(upstream, method, *params))
        return answer and (200, {}, json.dumps({**answer, "jsonrpc": "2.0", "id": request["id"]}).encode())

    with serve(respond) as url:
        yield url


def besu_like(upstream, *, log_range=5):
    """A proxy that adds QBFT's long extraData and a cap on log ranges to the chain at `upstream`."""
    # Ganache can hang on overlapping sends. Clients take turns only when they see its name, which this hides.
    turn = threading.Lock()

    def alter(method, params, forward):
        if method == "web3_clientVersion":
            return {"result": "besu-like"}
        if method == "eth_sendRawTransaction":
            with turn:
                return forward()
        if (
            method == "eth_getLogs"
            and int(params[0]["toBlock"], 16) - int(params[0]["fromBlock"], 16) >= log_range
        ):
            return {"error": {"code": -32005, "message": "Requested range exceeds maximum RPC range limit"}}
        answer = forward()
        if method.startswith("eth_getBlockBy") and answer.get("result"):
            answer["result"]["extraData"] = "0x" + "ab" * 400
        return answer

    return proxy(upstream, alter)


@functools.cache
def _notes_bytecode():
    source = (Path(__file__).parent / "chain" / "Notes.sol").read_text()
    return bytes.fromhex(compile_contract({"Notes.sol": source}, "Notes.sol", "Notes")["bytecode"][2:])


def notes_deployment(*members):
    return _notes_bytecode() + encode(["address[]"], [[member.address for member in members]])


def calldata(name, kind="", *arguments):
    return keccak(text=f"{name}({kind})")[:4] + encode([kind] if kind else [], arguments)


async def deploy_notes(rpc, deployer=ALICE):
    return (await rpc.send(deployer, None, notes_deployment(ALICE, BOB), GAS)).contract


async def note(rpc, contract, text=b"", author=ALICE, gas=GAS):
    return await rpc.send(author, contract, calldata("note", "bytes", text), gas)


async def count_notes(rpc, contract):
    return int.from_bytes(await rpc.call(contract, calldata("count")))
