"""The HTTP app, and analyses as durable jobs."""
