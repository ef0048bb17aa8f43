"""The tally, the sweep, the metric registry and the intervals: the only code that sees rows."""
