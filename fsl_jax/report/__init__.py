"""Showing results: tables for the terminal, and HTML pages made from a run's files."""
