"""The ledger for people: views, explanations and exports."""
