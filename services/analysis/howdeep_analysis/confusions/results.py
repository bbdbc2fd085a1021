"""What `measure_confusions` finds. docs/classes.md explains each quantity."""

from howdeep_analysis.agreement.results import Estimate
from howdeep_proto.message import Message

Matrix = dict[str, dict[str, int]]
"""The class shown -> the class answered -> how often, where that is not 0."""


class LayerConfusions(Message):
    model: str
    layer: str
    matrix: Matrix
    """Of images. Empty for a layer that gives no answers."""
    estimates: dict[str, Estimate]
    """By their columns in layers.csv."""


class Confusions(Message):
    classes: tuple[str, ...]
    people: Matrix
    """Of trials."""
    ceilings: dict[str, Estimate]
    """Named like a layer's estimates."""
    layers: tuple[LayerConfusions, ...]
    unknown_answers: int
    """Wrong responses that name none of the classes. They are left out here."""
