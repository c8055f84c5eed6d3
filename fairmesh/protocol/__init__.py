"""The protocol, without I/O: the ledger's rules, and the core that every member runs."""
