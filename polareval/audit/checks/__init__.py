"""A file for each kind of check, which measures, judges and words it."""
