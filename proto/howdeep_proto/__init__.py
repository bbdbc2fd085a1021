"""What the client and the services must agree on: messages, errors, limits and pixels."""

__version__ = "0.2.0"
