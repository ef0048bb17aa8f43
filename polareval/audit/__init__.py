"""Nightly audits: rules judged on a window of predictions, with a history, reports and alerts."""
