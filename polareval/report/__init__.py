"""Findings, charts, and the HTML and PDF reports."""
