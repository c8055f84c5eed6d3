"""What the contract knows and the rules that it follows, in Python."""
