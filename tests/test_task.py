import pytest

from fairmesh.errors import FairmeshError
from fairmesh.lab.simulated_ledger import made_up_accounts
from fairmesh.protocol.ledger import PROTOCOL
from fairmesh.task import read_task, require_protocol, write_task
from tests.networks import small_experiment


@pytest.fixture
def published(tmp_path):
    task = small_experiment(3).task(made_up_accounts(3))
    write_task(tmp_path / "task.toml", task.located("http://127.0.0.1:1", made_up_accounts(1)[0]))
    return task, tmp_path / "task.toml"


def test_the_hash_survives_how_the_file_is_saved(published):
    task, path = published
    path.write_bytes(b"\xef\xbb\xbf# read and agreed\r\n" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert read_task(path).digest == task.digest


def test_the_hash_covers_the_settings(published):
    task, path = published
    path.write_text(path.read_text().replace("batch_size = ", "batch_size = 1"))
    assert read_task(path).digest != task.digest


def test_a_setting_that_a_file_leaves_out_is_not_in_its_hash(published):
    """So a later release can add settings without changing the hash of a task that is under way."""
    _, path = published
    path.write_text(
        "\n".join(line for line in path.read_text().splitlines() if not line.startswith("muster"))
    )
    assert "muster" not in read_task(path).stated()


def test_a_founder_can_be_named_only_once():
    with pytest.raises(FairmeshError, match="twice"):
        small_experiment(3).task(made_up_accounts(3) * 2)


def test_the_hash_covers_the_protocol(published):
    task, path = published
    assert (task.version, task.protocol) == (2, PROTOCOL)
    path.write_text(path.read_text().replace(f"protocol = {PROTOCOL}", f"protocol = {PROTOCOL + 1}"))
    later = read_task(path)
    assert later.digest != task.digest
    with pytest.raises(FairmeshError, match=rf"made for protocol {PROTOCOL + 1}, .*: upgrade fairmesh"):
        require_protocol(later.protocol, "the task", "convene anew")


def test_a_later_version_of_the_file_is_named(published):
    _, path = published
    path.write_text(path.read_text().replace("version = 2", "version = 3", 1))
    with pytest.raises(FairmeshError, match="has version 3; this fairmesh reads version 1 or 2"):
        read_task(path)
