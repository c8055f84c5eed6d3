"""Where nodes listen and whom they may call. Off loopback there is TLS, or nothing."""

import datetime
import hashlib
import ipaddress
import socket
import ssl
import tempfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from yarl import URL

from fairmesh.errors import FairmeshError


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    url: str
    tls: ssl.SSLContext | None = None
    certificate: bytes = bytes(32)  # its SHA-256, which the member signs into the ledger


def parse_host_port(text: str) -> tuple[str, int]:
    try:
        url = URL(f"//{text}")
        if url.host and url.explicit_port is not None and url.path == "/" and not url.user:
            return url.host, url.explicit_port
    except ValueError:
        pass
    raise FairmeshError(f"{text!r} is not of the form HOST:PORT")


def is_loopback(host: str) -> bool:
    """Names don't count, as their owner can point them anywhere."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def listen(address: str, advertised: str | None = None) -> Listener:
    """Bind HOST:PORT. `advertised` is the HOST:PORT that others should call, if that differs."""
    host, port = parse_host_port(address)
    if host in ("0.0.0.0", "::") and not advertised:
        raise FairmeshError(
            f"peers can't call {host}: say how they reach this node with --advertise HOST:PORT"
        )
    host = "127.0.0.1" if host == "localhost" else host
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        bound = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise FairmeshError(f"can't listen on {address}: {error.strerror}") from error
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    public, port = parse_host_port(advertised) if advertised else (host, bound.getsockname()[1])
    if is_loopback(host) and is_loopback(public):
        return Listener(bound, str(URL.build(scheme="http", host=public, port=port)))
    return Listener(bound, str(URL.build(scheme="https", host=public, port=port)), *_fresh_certificate())


@lru_cache(maxsize=1024)
def peer_origin(registered: bytes, *, plain_allowed: bool) -> URL:
    """A member's registered URL, if it is safe to call. The caller adds the only path that it will use.

    An https peer gets no request until its certificate matches. Plain http is for networks that live
    wholly on loopback, or a remote member could aim this node at the services of its own host.
    """
    try:
        url = URL(registered.decode("ascii"))
        bare = url.host and url == url.origin()
        if bare and (
            url.scheme == "https" or (url.scheme == "http" and plain_allowed and is_loopback(url.host or ""))
        ):
            return url
    except ValueError:
        pass
    raise FairmeshError(
        f"its URL {registered!r} is not https://HOST:PORT; it must listen on an address that others reach"
    )


def _fresh_certificate() -> tuple[ssl.SSLContext, bytes]:
    """Peers trust the hash on the ledger, so the name and the dates mean nothing."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "fairmesh node")])
    now, span = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=3650)
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - span, now + span
    ).sign(key, hashes.SHA256())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    pem = serialization.Encoding.PEM
    with tempfile.TemporaryDirectory() as folder:  # the ssl module reads keys from files only
        path = Path(folder, "tls.pem")
        secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        path.write_bytes(secret + certificate.public_bytes(pem))
        context.load_cert_chain(path)
    return context, hashlib.sha256(certificate.public_bytes(serialization.Encoding.DER)).digest()
