"""Judge classifiers: metrics with intervals, reports that conclude, and nightly audits."""
