"""What the contract knows and the rules that it follows, in Python."""

# Of all that members must do alike and no task spells out: the contract, messages and mechanisms.
PROTOCOL = 2
