"""What a metric is, the registry of their names, and a file for each family."""
