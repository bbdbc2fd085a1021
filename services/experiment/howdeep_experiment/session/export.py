"""From a study's database to the plain trial table."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from howdeep_experiment.session.database import find_database, transaction
from howdeep_experiment.session.fixed_settings import rebuilt_folder, stored_task
from howdeep_experiment.stimuli.stimulus_folder import PRACTICE
from howdeep_proto.options.experiment import ExportOptions
from howdeep_proto.progress import log

_TRIALS = """
SELECT participant, image, label,
    CASE key WHEN target_key THEN 'target' WHEN distractor_key THEN 'distractor' END AS response,
    correct, rt_ms, outcome = 'timeout' AS timeout, deadline_ms || ' ms' AS condition,
    participants.set_number AS "set", block, number AS trial, key,
    deadline_ms, fixation_ms, exposure_ms, frame_ms,
    CASE WHEN block = :practice THEN 'practice'
        WHEN :finished_only AND finished_at IS NULL THEN 'unfinished participant'
        WHEN outcome = 'interrupted' THEN 'interrupted'
        WHEN abs(exposure_ms - :exposure_ms) > :exposure_tolerance_ms THEN 'exposure'
    END AS reason
FROM trials
JOIN participants ON participants.id = participant
JOIN stimuli ON stimuli.name = image
WHERE outcome IS NOT NULL
ORDER BY participant, number
"""
_PARTICIPANTS = """
SELECT id AS participant, set_number AS "set", target_key, code, consented_at, finished_at,
    count(outcome) AS trials, sum(outcome IS 'timeout') AS timeouts,
    sum(outcome IS 'interrupted') AS interrupted, round(avg(correct), 4) AS accuracy,
    round(1000 / avg(frame_ms)) AS refresh_hz
FROM participants JOIN trials ON participant = id AND block != :practice
GROUP BY id ORDER BY id
"""


@dataclass(frozen=True)
class Export:
    trials: pd.DataFrame
    left_out: pd.DataFrame
    """The other trials that ran, each with its `reason`."""
    participants: pd.DataFrame
    on_time: float | None
    """The share of measured test trials whose exposure was within one frame of the setting."""


def export_study(path: Path, options: ExportOptions) -> Export:
    with transaction(find_database(path)) as db:
        if folder := rebuilt_folder(db):
            log.warning(
                "%s now holds other stimuli than people saw. Before you analyse these trials, "
                "make them again with the earlier photographs and options.",
                folder,
            )
        task = stored_task(db)
        values = options.model_dump() | {"practice": PRACTICE, "exposure_ms": task.exposure_ms}
        db.row_factory = None
        trials = pd.read_sql_query(_TRIALS, db, params=values, dtype={"correct": "Int64"})
        participants = pd.read_sql_query(_PARTICIPANTS, db, params=values)
    if len(set(task.deadline_ms)) == 1:
        trials = trials.drop(columns="condition")
    timed = trials[(trials["block"] != PRACTICE) & trials["exposure_ms"].notna()]
    # Browsers round their clocks, some to a whole millisecond.
    on_time = (timed["exposure_ms"] - task.exposure_ms).abs() <= timed["frame_ms"] + 1
    kept = trials["reason"].isna()
    return Export(
        trials[kept].drop(columns="reason"),
        trials[~kept],
        participants,
        float(on_time.mean()) if len(timed) else None,
    )
