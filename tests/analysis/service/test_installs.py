"""Installs into clean environments, run outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from howdeep import analyze
from howdeep.cli import COMMANDS
from tests.analysis.service.driving import BRIEF, flags
from tests.analysis.studies import contents

ROOT = Path(__file__).parents[3]


def run(*command, cwd, check=True, **env):
    env = os.environ | {"PYTHONPATH": ""} | env
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What git would hand a user, were the working tree committed."""
    copy = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.stdout.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    commit = ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "Test"]
    for arguments in (["init"], ["add", "."], commit):
        run("git", *arguments, cwd=copy)
    return copy


def install(requirement, folder, *options):
    """The `howdeep` command of a new environment."""
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    pip = [sys.executable, "-m", "pip", "--python", "venv", "install", "--no-compile"]
    run(*pip, "-c", ROOT / "constraints.txt", *options, requirement, cwd=folder)
    return folder / "venv/bin/howdeep"


def link_requirements(distribution, packages, extras=()):
    """Links what it declares from this environment, in place of unpacking the same again."""
    for required in map(Requirement, distribution.requires or ()):
        marker = required.marker
        if not marker or any(marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            found = metadata.distribution(required.name)
            assert required.specifier.contains(found.version, prereleases=True)
            for name in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                if not (packages / name).exists():
                    (packages / name).symlink_to(found.locate_file(name))
            link_requirements(found, packages, required.extras)


def check_demo(howdeep, folder):
    """The tests share one home, so the network runs once for all of them."""
    run(howdeep, "demo", cwd=folder)
    assert (folder / "howdeep-demo" / "analysis" / "report.html").stat().st_size > 10_000
    run(howdeep.with_name("python"), "-c", "import howdeep_analysis.service.app", cwd=folder)
    shutil.rmtree(howdeep.parents[1])  # Over 5 GB.


@pytest.mark.parametrize("way", ["git", pytest.param("folder", marks=pytest.mark.install)])
def test_the_light_client_runs_a_remote_analysis(way, repository, server, lab, tmp_path):
    if way == "git":
        howdeep = install(f"git+{repository.as_uri()}#subdirectory=client", tmp_path, "--no-deps")
        [client] = tmp_path.glob("venv/lib/*/site-packages/howdeep_client-*")
        link_requirements(metadata.Distribution.at(client), client.parent)
    else:
        howdeep = install(repository / "client", tmp_path)
    packages = {path.name for path in tmp_path.glob("venv/lib/*/site-packages/*")}
    assert not packages & {"torch", "onnxruntime", "scipy", "howdeep_analysis"}

    command = [howdeep, "analyze", lab.images, lab.trials, "--out", "remote", *flags(BRIEF)]
    refusal = run(*command, cwd=tmp_path, check=False).stderr
    assert "pip install ." in refusal and "--server" in refusal and "Traceback" not in refusal
    run(*command, "--server", server.url, cwd=tmp_path)
    analyze(lab.images, lab.trials, out=tmp_path / "full", server=server.url, **BRIEF)
    assert contents(tmp_path / "remote") == contents(tmp_path / "full")

    modules = [f"howdeep.commands.{target.partition(':')[0]}" for target, _ in COMMANDS.values()]
    script = f"import howdeep.remote.extractor, howdeep.extracting, {', '.join(modules)}"
    run(howdeep.with_name("python"), "-c", script, cwd=tmp_path)


@pytest.mark.install
def test_a_wheel_runs_the_demo(repository, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", repository, cwd=tmp_path)
    check_demo(install(next(tmp_path.glob("howdeep-*.whl")), tmp_path), tmp_path)


@pytest.mark.install
def test_a_git_url_runs_the_demo(repository, tmp_path):
    check_demo(install(f"git+{repository.as_uri()}", tmp_path), tmp_path)


@pytest.mark.install
def test_the_steps_of_the_dockerfile_give_a_working_install(repository, tmp_path):
    """Every step that root takes before it adds the user, with /opt and /src under tmp_path."""
    text = (repository / "deploy" / "Dockerfile").read_text()
    sent = (repository / "deploy" / "Dockerfile.dockerignore").read_text().split()
    steps = re.sub("/(?=opt|src)", f"{tmp_path}/", text.partition("RUN useradd")[0])
    path, folder = f"{Path(sys.base_prefix, 'bin')}:{os.defpath}", None
    for verb, rest in re.findall(r"^([A-Z]+) (.*)", steps, re.MULTILINE):
        if verb == "WORKDIR":
            (folder := Path(rest)).mkdir()
        elif verb == "COPY":
            *sources, target = shlex.split(rest)
            for source in sources:
                assert f"!{source}" in sent
                copy = shutil.copytree if (repository / source).is_dir() else shutil.copy
                copy(repository / source, folder / target)
        elif verb == "ENV":
            path = re.fullmatch("PATH=(.*)", rest)[1].replace("$PATH", path)
        elif verb == "RUN":
            run("/bin/sh", "-c", re.sub(r"^--mount=\S+ ", "", rest), cwd=folder, PATH=path)
        else:
            assert verb == "FROM", f"this test can't replay {verb}"
    shutil.rmtree(folder)
    check_demo(Path(shutil.which("howdeep", path=path)), tmp_path)
