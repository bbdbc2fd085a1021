"""What published weights were trained on, read from a tag such as `laion2b_ft_in12k_in1k`."""

_WITHOUT_LABELS = "ImageNet-1k without labels"
_DATA = {
    "in1k": "ImageNet-1k",
    "in12k": "ImageNet-12k",
    "in21k": "ImageNet-21k",
    "in22k": "ImageNet-22k",
    "inw21k": "ImageNet-21k",
    "cc12m": "Conceptual 12M",
    "datacomp1b": "DataComp-1B",
    "datacompxl": "DataComp-XL",
    "dfn2b": "DFN-2B",
    "dfn5b": "DFN-5B",
    "dino": _WITHOUT_LABELS,
    "fcmae": _WITHOUT_LABELS,
    "ig1b": "Instagram images",
    "jft": "JFT-300M",
    "laion2b": "LAION-2B",
    "laion400m": "LAION-400M",
    "laiona": "LAION-Aesthetics",
    "lvd142m": "LVD-142M",
    "lvd1689m": "LVD-1689M",
    "m30m": "Merged-30M",
    "m38m": "Merged-38M",
    "mae": _WITHOUT_LABELS,
    "merged2b": "Merged-2B",
    "metaclip": "MetaCLIP's image-text pairs",
    "metaclip2": "MetaCLIP 2's image-text pairs",
    "openai": "OpenAI's image-text pairs",
    "sa1b": "SA-1B",
    "sat493m": "SAT-493M",
    "swag": "Instagram images",
    "webli": "WebLI",
    "yfcc100m": "YFCC-100M",
    "yfcc15m": "YFCC-15M",
}
_TAUGHT = {"dist", "distilled", "ssld", "usi"}
"""Marks of weights that also learned from another network, and so from its data."""


def describe_weights(name: str, tag: str) -> str:
    """In a tag, `ft` parts the data of the first training from those of fine-tuning."""
    first, _, later = (part.split("_") for part in f"{tag}_".partition("_ft_"))
    text = f"{name}, trained on {_data_in(first)}"
    if any(later):
        text += f", then fine-tuned on {_data_in(later)}"
    return text + (", with distillation" if _TAUGHT & {*first, *later} else "")


def _data_in(words: list[str]) -> str:
    known = dict.fromkeys(_DATA[word] for word in words if word in _DATA)
    return " and ".join(known) or "data that its model card names"
