"""What a schedule raises when a guarantee doesn't hold."""


class Broken(Exception):
    """The message says which."""


def require(condition: object, breach: str) -> None:
    if not condition:
        raise Broken(breach)
