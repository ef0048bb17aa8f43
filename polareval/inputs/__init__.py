"""From what the user brings to one checked table of predictions."""
