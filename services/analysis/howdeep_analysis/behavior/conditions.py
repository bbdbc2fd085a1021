"""The order in which conditions are shown."""

import re

# A dash after a letter or digit is a hyphen, as in `soa-20`.
_NUMBER = re.compile(r"((?:(?<![^\W_])-)?\d+(?:\.\d+)?)")


def natural_order(name: str) -> tuple[list[str | float], str]:
    """Numbers count by their value wherever they stand, so `SOA 80` comes before `SOA 160`."""
    parts = _NUMBER.split(name.casefold())
    return [float(part) if place % 2 else part for place, part in enumerate(parts)], name
