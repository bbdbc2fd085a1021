from pathlib import Path
from typing import Annotated

from howdeep.commands.flags import ExtractorUrl, Flattened
from howdeep.commands.terminal import show_progress, stdout
from howdeep.extracting import watched_batches
from howdeep.feature_files import write_h5, write_npz
from howdeep.sources import open_source
from howdeep_proto.errors import InputError
from howdeep_proto.files.outputs import new_file
from howdeep_proto.images.folders import scan_folder
from howdeep_proto.options.features import FeatureSpec

_WRITERS = {".npz": write_npz, ".h5": write_h5, ".hdf5": write_h5}


def extract(
    images: Path,
    /,
    *,
    spec: Annotated[FeatureSpec, Flattened],
    out: Path,
    skip_bad: bool = False,
    extractor: ExtractorUrl = None,
) -> None:
    """Write layer activations to an .npz or .h5 file. A rerun resumes from the cache.

    Parameters
    ----------
    images
        A folder of images, or one image.
    out
        FILE.npz or FILE.h5.
    skip_bad
        Leave out images that can't be read, and list them in the file.
    """
    if (write := _WRITERS.get(out.suffix.lower())) is None:
        raise InputError(f"Can't tell the format of {str(out)!r}. End its name in .npz or .h5.")
    with show_progress() as progress, open_source(extractor) as source:
        files = scan_folder(images).images
        source.describe(spec.model, spec.layers)  # A mistyped name fails before anything is made.
        with new_file(out) as draft:
            write(watched_batches(source, files, spec, skip_bad, progress), spec, draft)
    stdout.print(f"Wrote {out}")
