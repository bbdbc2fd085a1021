from typing import Annotated, Any

from fastapi import FastAPI, File, Path, Request, Response, UploadFile
from fastapi.responses import FileResponse

from howdeep_analysis.service import pages
from howdeep_analysis.service.disk_space import DISK_FULL, means_disk_full
from howdeep_analysis.service.job_queue import JobQueue
from howdeep_analysis.service.job_runner import JobRunner
from howdeep_analysis.service.job_store import JobStore, lost_results
from howdeep_proto.analysis_folder import REPORT, RESULTS
from howdeep_proto.contract.jobs import ANALYSIS_SERVICE, Digests, Job, JobId, JobList, Submission
from howdeep_proto.contract.source import FeatureSource
from howdeep_proto.errors import ConflictError, NotFoundError, TooLargeError, UnavailableError
from howdeep_proto.server.gate import error_reply
from howdeep_proto.server.pages import wants_html
from howdeep_proto.server.serving import service_app
from howdeep_proto.settings import Settings

Id = Annotated[JobId, Path()]


def create_app(settings: Settings, source: FeatureSource, worker: str | None = None) -> FastAPI:
    """`worker` is a name that this process will have again after a restart, and no other has.

    Without one no database is opened, and the app serves only to describe itself.
    """
    store = JobStore(settings)
    queue = JobQueue(store, JobRunner(store, source, settings))
    if worker:
        url = settings.database_url
        queue.start(url.get_secret_value() if url else None, worker)

    def is_ready() -> bool:
        if store.disk.spare_bytes() < 0:
            raise UnavailableError(DISK_FULL)
        return queue.is_ready()

    def start_page() -> Response:
        return pages.job_list(queue.jobs(), is_disk_full=store.disk.spare_bytes() < 0)

    app = service_app(ANALYSIS_SERVICE, settings, is_ready, start_page=start_page)

    @app.exception_handler(OSError)
    async def disk_fails(request: Request, error: OSError) -> Response:
        if not means_disk_full(error):
            raise error
        return error_reply(TooLargeError.status, DISK_FULL)

    @app.post("/uploads/lacking", summary="Which of these files the service does not have")
    def lacking(asked: Digests) -> Digests:
        return Digests(digests=store.uploads.lacking(asked.digests))

    @app.post("/uploads", summary="Store files, each named by its SHA-256", status_code=204)
    def upload(files: Annotated[list[UploadFile], File()]) -> None:
        for file in files:
            store.uploads.add(file.filename or "", file.file)

    @app.post("/jobs", summary="Submit an analysis; 409 until its files are uploaded")
    def submit(submission: Submission) -> Job:
        return queue.submit(submission)

    @app.get("/jobs", summary="Every job")
    def jobs() -> JobList:
        return JobList(jobs=queue.jobs())

    @app.get("/jobs/{id}", summary="A job's state and progress", response_model=Job)
    def job(id: Id, request: Request, reply: Response) -> Job | Response:
        reply.headers["Vary"] = "Accept"
        return job_page(id) if wants_html(request) else queue.job(id)

    def job_page(id: str) -> Response:
        try:
            job = queue.job(id)
            has_report = job.state == "finished" and store.result(id, REPORT) is not None
            return pages.job_page(job, has_report)
        except NotFoundError as error:
            return pages.not_found(str(error))

    @app.post("/jobs/{id}/cancel", summary="Stop a job that is queued or running")
    def cancel(id: Id) -> Job:
        return queue.cancel(id)

    @app.delete("/jobs/{id}", summary="Remove a job, its results and uploads", status_code=204)
    def delete(id: Id) -> None:
        queue.delete(id)

    def require_finished(id: str) -> None:
        if (state := queue.job(id).state) != "finished":
            raise ConflictError(f"The job {id} has no results: its state is {state}.")

    def member(id: str, name: str) -> bytes:
        require_finished(id)
        if (content := store.result(id, name)) is None:
            raise NotFoundError(f"The job {id} has no {name}. Submit it with `draw`.")
        return content

    @app.get("/jobs/{id}/archive", summary="The analysis folder", **_sending("application/zip"))
    def archive(id: Id) -> Response:
        require_finished(id)
        if not store.has_results(id):
            raise lost_results(id)
        return FileResponse(store.archive(id), media_type="application/zip", filename=f"{id}.zip")

    @app.get("/jobs/{id}/results", summary="Its results.json", **_sending("application/json"))
    def results(id: Id) -> Response:
        return Response(member(id, RESULTS), media_type="application/json")

    @app.get("/jobs/{id}/report", summary="Its report.html", **_sending("text/html"))
    def report(id: Id) -> Response:
        # The page quotes users' text, so it gets none of this origin's rights.
        headers = {"Content-Security-Policy": "sandbox allow-downloads"}
        return Response(member(id, REPORT), media_type="text/html", headers=headers)

    return app


def _sending(media_type: str) -> dict[str, Any]:
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}
