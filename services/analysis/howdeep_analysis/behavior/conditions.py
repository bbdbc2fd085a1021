"""The order in which conditions are shown."""


def natural_order(name: str) -> tuple[int, str]:
    """Puts a deadline of 500 before one of 1000."""
    return len(name) - len(name.lstrip("0123456789")), name
