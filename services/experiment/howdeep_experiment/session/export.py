"""From a study's database to the plain trial table."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from howdeep_experiment.session.database import reading
from howdeep_experiment.session.fixed_settings import rebuilt_folder, stored_task
from howdeep_experiment.session.study import IDLE_MINUTES
from howdeep_experiment.stimuli.stimulus_folder import PRACTICE
from howdeep_proto.options.experiment import ExportOptions
from howdeep_proto.progress import log

_MISTIMED = "(abs(exposure_ms - :exposure_ms) > :tolerance_ms)"
_TRIALS = f"""
SELECT participant, image, label,
    CASE key WHEN target_key THEN 'target' WHEN distractor_key THEN 'distractor' END AS response,
    correct, rt_ms, outcome = 'timeout' AS timeout, deadline_ms || ' ms' AS condition,
    participants.set_number AS "set", block, number AS trial, key,
    deadline_ms, fixation_ms, exposure_ms, frame_ms, window_width, window_height,
    CASE WHEN block = :practice THEN 'practice'
        WHEN :finished_only AND finished_at IS NULL THEN 'unfinished participant'
        WHEN outcome = 'interrupted' THEN 'interrupted'
        WHEN {_MISTIMED} THEN 'exposure'
    END AS reason
FROM trials
JOIN participants ON participants.id = participant
JOIN stimuli ON stimuli.name = image
WHERE outcome IS NOT NULL
ORDER BY participant, number
"""
_PARTICIPANTS = f"""
SELECT id AS participant, set_number AS "set", target_key, shown_code AS code,
    consented_at, finished_at, count(outcome) AS trials, sum(outcome IS 'timeout') AS timeouts,
    sum(outcome IS 'interrupted') AS interrupted,
    CASE WHEN 2 * count(correct) >= count(*) THEN round(avg(correct), 4) END AS accuracy,
    round(1000 / avg(frame_ms)) AS refresh_hz,
    CASE WHEN finished_at IS NOT NULL THEN 'finished'
        WHEN active_at > datetime('now', '-{IDLE_MINUTES} minutes') THEN 'active'
        ELSE 'dropped out'
    END AS state,
    count(*) AS planned, count(correct) AS answered,
    sum(outcome IS 'answered' AND NOT {_MISTIMED}) AS usable
FROM participants JOIN trials ON participant = id AND block != :practice
GROUP BY id ORDER BY id
"""
_ON_TIME = f"SELECT avg(NOT {_MISTIMED}) FROM trials WHERE block != :practice"
_WHOLE_NUMBERS = dict.fromkeys(("correct", "window_width", "window_height"), pd.Int64Dtype())

LATER_COLUMNS = {"window_width", "window_height", "state", "planned", "answered", "usable"}
"""Those that an export of the first release lacks."""


@dataclass(frozen=True)
class Export:
    trials: pd.DataFrame
    left_out: pd.DataFrame
    """The other trials that ran, each with its `reason`."""
    participants: pd.DataFrame
    exposure_ms: int
    tolerance_ms: float
    on_time: float | None
    """The share of measured test trials whose exposure was within the tolerance."""


def export_study(path: Path, options: ExportOptions) -> Export:
    with reading(path) as db:
        if folder := rebuilt_folder(db):
            log.warning(
                "%s now holds other stimuli than people saw. Before you analyse these trials, "
                "make them again with the earlier photographs and options.",
                folder,
            )
        task, tolerance_ms = stored_task(db), options.exposure_tolerance_ms
        if tolerance_ms is None:
            [tolerance_ms] = db.execute("SELECT exposure_tolerance_ms FROM study").fetchone()
        values = {
            "practice": PRACTICE,
            "finished_only": options.finished_only,
            "exposure_ms": task.exposure_ms,
            "tolerance_ms": tolerance_ms,
        }
        db.row_factory = None
        trials = pd.read_sql_query(_TRIALS, db, params=values).astype(_WHOLE_NUMBERS)
        participants = pd.read_sql_query(_PARTICIPANTS, db, params=values)
        [on_time] = db.execute(_ON_TIME, values).fetchone()
    if len(set(task.deadline_ms)) == 1:
        trials = trials.drop(columns="condition")
    kept = trials["reason"].isna()
    return Export(
        trials[kept].drop(columns="reason"),
        trials[~kept],
        participants,
        task.exposure_ms,
        tolerance_ms,
        on_time,
    )
