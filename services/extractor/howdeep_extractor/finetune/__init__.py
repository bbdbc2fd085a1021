"""Trains a network on the user's classes."""
