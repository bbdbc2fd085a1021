"""What a browser sees: the list of jobs, and a page for each."""

import secrets
from collections.abc import Sequence

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from howdeep_analysis.service.disk_space import DISK_FULL
from howdeep_proto.contract.jobs import Job
from howdeep_proto.errors import NotFoundError

_TEMPLATES = Environment(
    loader=PackageLoader("howdeep_analysis.service"), autoescape=True, undefined=StrictUndefined
)


def job_list(jobs: Sequence[Job], is_disk_full: bool) -> HTMLResponse:
    return _page("job_list.html", jobs=jobs, warning=DISK_FULL if is_disk_full else "")


def job_page(job: Job, has_report: bool) -> HTMLResponse:
    return _page("job.html", job=job, has_report=has_report)


def not_found(message: str) -> HTMLResponse:
    return _page("not_found.html", NotFoundError.status, message=message)


def _page(template: str, status: int = 200, **values: object) -> HTMLResponse:
    """Pages quote users' text, so no script but their own may run."""
    nonce = secrets.token_urlsafe()
    policy = (
        f"default-src 'self'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; "
        "img-src data:; frame-ancestors 'none'"
    )
    headers = {"Content-Security-Policy": policy, "Cache-Control": "no-store", "Vary": "Accept"}
    return HTMLResponse(
        _TEMPLATES.get_template(template).render(values, nonce=nonce), status, headers
    )
