"""Presenting runs: terminal output, and the tables, figures and HTML pages that are made from run directories."""
