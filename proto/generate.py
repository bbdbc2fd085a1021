"""Writes what follows from the wire contract: the protobuf module and the OpenAPI files.

`make contracts` runs it, and a test fails while any of them is out of date.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from howdeep_analysis.service.app import create_app as analysis_app
from howdeep_extractor.extractor import Extractor
from howdeep_extractor.service.app import create_app as extractor_app
from howdeep_proto.settings import Settings

HERE = Path(__file__).parent


def generated() -> dict[Path, str]:
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [f"--python_out={scratch}", f"--pyi_out={scratch}"]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, "features.proto"]
        subprocess.run(protoc, cwd=HERE, check=True)
        files = {
            HERE / "howdeep_proto" / "contract" / p.name: p.read_text()
            for p in Path(scratch).iterdir()
        }
        settings = Settings(home=Path(scratch))
        apps = {
            "extractor": extractor_app(settings),
            "analysis": analysis_app(settings, Extractor(settings)),
        }
        for name, app in apps.items():
            files[HERE / "openapi" / f"{name}.json"] = json.dumps(app.openapi(), indent=1) + "\n"
    return files


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
