from pydantic import Field

from howdeep_proto.message import Names, Seed
from howdeep_proto.options.features import Preprocessing


class FinetuneOptions(Preprocessing):
    model: str = "vgg16"
    """The network to start from."""
    target: Names = ()
    """The target classes, comma-separated; `animal` by default. The others are distractors."""
    freeze: str | None = None
    """Leave this layer and all before it as they are."""
    epochs: int = Field(default=20, ge=1)
    """The most passes over the training images."""
    patience: int = Field(default=3, ge=1)
    """Stop after this many epochs without a lower validation loss."""
    validation: float = Field(default=0.2, gt=0, le=0.5)
    """The share of each class that is held out."""
    learning_rate: float = Field(default=1e-5, gt=0, le=1)
    """AdamW's, for the network; the new classifier takes 100 times as much."""
    batch_size: int = Field(default=32, ge=1)
    """Images per step."""
    seed: Seed = 0
    """Seed of the split, the order and the new classifier."""
