"""Reduce rows to tallies and sweeps: the only code that sees them."""
