"""What the results support saying: a verdict, and findings that carry their evidence."""
