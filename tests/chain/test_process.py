import os
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest

from fairmesh.chain.local import LocalChain
from fairmesh.errors import FairmeshError
from tests.chains import ask
from tests.networks import wait_until

PARENT = """
import os, sys, time
from fairmesh.chain.local import LocalChain
with LocalChain(sys.argv[1]) as chain:
    if sibling := os.fork():
        print(chain.pid, sibling, flush=True)
    time.sleep(60)
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_it_dies_with_a_killed_parent_and_frees_the_folder(tmp_path):
    with subprocess.Popen([sys.executable, "-c", PARENT, tmp_path], stdout=subprocess.PIPE) as parent:
        node, sibling = (psutil.Process(int(pid)) for pid in parent.stdout.readline().split())
        try:
            parent.kill()
            with LocalChain(tmp_path):
                wait_until(lambda: has_ended(node))
            assert not has_ended(sibling)
        finally:
            sibling.kill()


def test_it_outlasts_an_interrupt_and_stops_with_its_block(tmp_path):
    with LocalChain(tmp_path) as chain:
        os.kill(chain.pid, signal.SIGINT)
        assert ask(chain.url, "eth_blockNumber") == "0x0"
        assert chain.alive
        assert {socket.laddr.ip for socket in psutil.Process(chain.pid).net_connections()} == {"127.0.0.1"}
    assert not chain.alive
    chain.wait()


def test_a_folder_or_port_in_use_is_refused(chain, tmp_path, monkeypatch):
    monkeypatch.setattr("fairmesh.chain.local.process.LOCK_PATIENCE", 0.1)
    with pytest.raises(FairmeshError, match="another process"), LocalChain(tmp_path / "chain"):
        pass
    with pytest.raises(FairmeshError, match="in use"), LocalChain(tmp_path, port=urlsplit(chain.url).port):
        pass
    assert chain.alive


@pytest.mark.parametrize("options", [{"port": 70_000}, {"host": ""}, {"deployers": ["alice"]}])
def test_bad_options_are_refused(tmp_path, options):
    with pytest.raises(FairmeshError):
        LocalChain(tmp_path, **options)


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FairmeshError, match="can't keep a chain"), LocalChain(tmp_path / "file"):
        pass
