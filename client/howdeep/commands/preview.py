from pathlib import Path
from typing import Annotated

from PIL import Image

from howdeep.commands.flags import ExtractorUrl, Flattened
from howdeep.commands.terminal import show_progress, stdout
from howdeep.sources import open_source
from howdeep_proto.files.outputs import new_folder
from howdeep_proto.images.folders import ImageFile, scan_folder
from howdeep_proto.images.pixels import network_input
from howdeep_proto.options.features import Preprocessing
from howdeep_proto.parallel import map_in_threads

_RECORD = "preview.json"
_DEFAULTS = Preprocessing()


def preview(
    images: Path,
    /,
    *,
    out: Path,
    model: str = "vgg16",
    preprocessing: Annotated[Preprocessing, Flattened] = _DEFAULTS,
    extractor: ExtractorUrl = None,
) -> None:
    """Write images exactly as a network sees them, before its normalisation, as PNG files.

    Parameters
    ----------
    images
        A folder of images, or one image.
    out
        The folder to write; the pictures go into its sub-folder `seen`.
    model
        Decides the size and the interpolation.
    """
    with open_source(extractor) as source:
        format = source.describe(model, size=preprocessing.size).input
    assert format, "howdeep prepares the images of every model that has a name."
    with show_progress() as progress, new_folder(out, _RECORD) as draft:

        def write(image: ImageFile) -> None:
            # The old ending stays, as a.jpg and a.png may both exist.
            path = draft / "seen" / f"{image.name}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = network_input(image.read(), image.name, preprocessing, format)
            Image.fromarray(pixels).save(path, compress_level=1)

        files = scan_folder(images).images
        map_in_threads(write, files, progress, "Images")
        (draft / _RECORD).write_text(preprocessing.model_dump_json(indent=2))
    stdout.print(f"Wrote {len(files)} images to {out / 'seen'}")
