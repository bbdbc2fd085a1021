"""Requests, batches and loaded models."""
