"""Flags that several commands share."""

from typing import Annotated

from cyclopts import Parameter, validators

Flattened = Parameter(name="*")
"""Turns each field of an options model into a flag."""

ExtractorUrl = Annotated[
    str | None,
    Parameter(help="Take features from the extractor at this URL, not from this process."),
]

Port = Annotated[
    int, Parameter(help="The port to listen on.", validator=validators.Number(gte=1, lte=65535))
]
