"""Clients of the extractor and of the analysis service."""
