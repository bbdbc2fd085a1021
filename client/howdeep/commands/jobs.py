from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from howdeep.commands.analyze import print_analysis
from howdeep.commands.terminal import print_table, show_progress, stdout
from howdeep.remote.jobs import open_server, way_back
from howdeep_proto.analysis_folder import new_analysis_folder, read_analysis
from howdeep_proto.contract.jobs import Job

app = App(name="jobs")

Server = Annotated[str, Parameter(help="The URL of the analysis service.")]
_THIS_MACHINE = "http://127.0.0.1:8001"


@app.command(name="list")
@app.default
def list_jobs(*, server: Server = _THIS_MACHINE) -> None:
    """List the jobs, newest first."""
    with open_server(server) as client:
        rows = [
            (it.id, f"{it.submitted.astimezone():%Y-%m-%d %H:%M}", it.title, it.state, _detail(it))
            for it in client.jobs()
        ]
    print_table(["job", "submitted", "analysis", "state", ""], rows)


def _detail(job: Job) -> str:
    if job.state == "running" and job.progress.stages:
        stage, (done, total) = list(job.progress.stages.items())[-1]
        return f"{stage}: {done:,}/{total:,}"
    return job.failure.message if job.failure else ""


@app.command
def follow(job: str, /, *, server: Server = _THIS_MACHINE) -> None:
    """Show a job's progress until it ends."""
    with open_server(server) as client, show_progress() as progress:
        client.follow(job, progress)
    stdout.print(f"The job {job} has finished. `howdeep jobs fetch` writes its folder.")


@app.command
def fetch(job: str, /, *, out: Path, server: Server = _THIS_MACHINE) -> None:
    """Wait for a job and write its analysis folder."""
    with (
        open_server(server) as client,
        show_progress() as progress,
        new_analysis_folder(out) as draft,
        way_back(job, server, out),
    ):
        client.follow(job, progress)
        client.fetch(job, draft)
    print_analysis(read_analysis(out))


@app.command
def cancel(job: str, /, *, server: Server = _THIS_MACHINE) -> None:
    """Stop a job. Submitted again, it goes on from its last finished layer."""
    with open_server(server) as client:
        stdout.print(f"{job}: {client.cancel(job).state}")


@app.command
def delete(job: str, /, *, server: Server = _THIS_MACHINE) -> None:
    """Remove a job, its results and the uploads that no other job needs."""
    with open_server(server) as client:
        client.delete(job)
    stdout.print(f"{job}: deleted")
