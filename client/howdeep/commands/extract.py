from pathlib import Path
from typing import Annotated

from howdeep.commands.flags import ExtractorUrl, Flattened
from howdeep.commands.terminal import show_progress, stdout
from howdeep.extracting import start_extraction
from howdeep.resuming import partial_output
from howdeep.sources import open_source
from howdeep_proto.feature_files.layout import Header, format_of
from howdeep_proto.images.folders import scan_folder
from howdeep_proto.options.features import FeatureSpec


class _Flags(FeatureSpec):
    model: str = "vgg16"
    """A name from `howdeep models`."""


def extract(
    images: Path,
    /,
    *,
    out: Path,
    flags: Annotated[_Flags | None, Flattened] = None,
    skip_bad: bool = False,
    extractor: ExtractorUrl = None,
) -> None:
    """Write layer activations to an .npz, .h5 or .mat file. An interrupted run resumes.

    Parameters
    ----------
    images
        A folder of images, or one image.
    out
        FILE.npz, FILE.h5 or FILE.mat.
    skip_bad
        Leave out images that can't be read, and list them in the file.
    """
    spec = FeatureSpec.checked(**dict(flags or _Flags()))
    format_of(str(out))
    with show_progress() as progress, open_source(extractor) as source:
        files = scan_folder(images).images
        model = source.describe(spec.model, spec.layers, spec.size)
        with partial_output(out, files) as output:
            done = 0
            if output.holds_rows():
                provenance = source.provenance(spec.model, spec.layers, spec.size)
                done = output.resume(Header.of(spec, model, provenance), skip_bad, progress)
            output.write(*start_extraction(source, files[done:], spec, skip_bad, progress))
    stdout.print(f"Wrote {out}")
