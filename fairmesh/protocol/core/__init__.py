"""One member's part in the protocol: events in, actions out."""
