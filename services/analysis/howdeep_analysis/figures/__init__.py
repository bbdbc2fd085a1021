"""The figures of the report, drawn from the saved result."""
