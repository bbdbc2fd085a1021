import runpy
import subprocess
import sys
from pathlib import Path

from benchmarks.harness.processes import service

PROTO = Path(__file__).parents[2] / "proto"


def test_the_generated_files_are_up_to_date():
    generated = runpy.run_path(str(PROTO / "generate.py"))["generated"]()
    stale = [path.name for path, text in generated.items() if path.read_text() != text]
    assert len(generated) == 4 and not stale, "run `make contracts`"


def test_schemathesis_finds_no_server_error_in_the_extractor(tmp_path):
    # Left alone, it would learn all of timm's names from /models and have each one built.
    (tmp_path / "schemathesis.toml").write_text(
        """
        dictionaries.models.values = ["pixels", "untrained:alexnet", "nope", "a b:%00"]
        dictionaries.layers.values = ["pixels", "conv1", "conv1@7", "conv1,conv2", " "]
        [parameters]
        "path.model" = {dictionary = "models"}
        "body.model" = {dictionary = "models"}
        "path.layer" = {dictionary = "layers", probability = 0.7}
        "query.all" = false
        """
    )
    with service("extractor", HF_HUB_OFFLINE=1) as server:
        command = [Path(sys.executable).with_name("schemathesis"), "run", "--url", server.url]
        options = ["--checks", "not_a_server_error", "--max-examples", "25", "--seed", "1"]
        done = subprocess.run(
            [
                *command,
                *options,
                "--phases",
                "coverage,fuzzing",
                PROTO / "openapi" / "extractor.json",
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert "Traceback" not in server.log()
