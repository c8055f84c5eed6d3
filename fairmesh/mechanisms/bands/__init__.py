"""The `bands` mechanism."""
