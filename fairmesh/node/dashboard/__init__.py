"""The page that a node serves to its operator, and the link that opens it."""

import shlex
from typing import TextIO

from fairmesh.files import read_versioned
from fairmesh.node.storage.home import Home


def link(home: Home) -> str:
    """The token is in the fragment, which a browser sends to no server."""
    access = read_versioned(home.access)
    return f"{access['url']}/#token={access['token']}"


def invitation(home: Home, stream: TextIO) -> str:
    """The link for a terminal. Any other stream may be a log, so it learns only how to get the link."""
    if stream.isatty():
        return link(home)
    command = shlex.join(["fairmesh", "status", str(home.path), "--link"])
    return f"{read_versioned(home.access)['url']}/ (`{command}` adds the token)"
