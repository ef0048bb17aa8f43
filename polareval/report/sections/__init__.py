"""What each section of the report holds. A section with nothing to say is None."""
