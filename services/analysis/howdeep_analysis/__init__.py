"""Trials, readouts, statistics, the report and their HTTP app."""
