"""A running study: lets people join, tells them what comes next and stores their trials."""

import hashlib
import re
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import SystemRandom

from howdeep_experiment.session import exchange
from howdeep_experiment.session.database import find_database, transaction, upgrade
from howdeep_experiment.session.fixed_settings import fix_settings
from howdeep_experiment.session.schedule import plan_trials
from howdeep_experiment.session.wording import Texts
from howdeep_experiment.stimuli.stimulus_folder import PRACTICE, read_images, read_index
from howdeep_proto.errors import ConflictError, ForbiddenError, InputError, NotFoundError
from howdeep_proto.options.experiment import PageOptions, TaskOptions

MAX_PARTICIPANTS = 10_000
IDLE_MINUTES = 30
"""After this long without a trial, someone who has not finished gives up their place in a set."""

# `ID` is what people leave in a link by mistake.
_ID = re.compile(r"(?!ID$)(?=.*\w)[\w.@+-]{1,100}")


class OutdatedError(ConflictError):
    """The page showed other texts or settings than the server now has."""

    status = 412


class Study:
    def __init__(
        self,
        path: Path,
        folder: Path,
        task: TaskOptions,
        page: PageOptions,
        texts: Texts,
    ) -> None:
        index = read_index(folder)
        if task.blocks > index.options.set_size:
            raise InputError(f"A set has only {index.options.set_size} images. Lower --blocks.")
        self.images, stimuli = read_images(folder, index), index.stimuli
        self._path, self._task, self._page = path, task, page
        self._stimuli = {stimulus.name: stimulus for stimulus in stimuli}
        self._sets = sorted({stimulus.set_number for stimulus in stimuli} - {PRACTICE})
        self._wording, self._one_at_a_time = texts.wording, threading.Lock()
        with transaction(path, create=True) as db:
            upgrade(db)
            study_id = fix_settings(db, folder, stimuli, task)
            db.execute("UPDATE study SET exposure_tolerance_ms = ?", (page.exposure_tolerance_ms,))
            agreed = (texts.consent, texts.instructions)
            db.execute("INSERT OR IGNORE INTO texts VALUES (NULL, ?, ?)", agreed)
            query = "SELECT id FROM texts WHERE consent = ? AND instructions = ?"
            self._texts = db.execute(query, agreed).fetchone()[0]

        def classes(is_target: bool) -> str:
            return " or ".join(sorted({s.label for s in stimuli if s.is_target == is_target}))

        welcome = exchange.Welcome(
            **dict(texts),
            study=study_id,
            id_parameters=page.id_parameter,
            target_name=page.target_name or classes(True),
            distractor_name=page.distractor_name or classes(False),
            task=task,
            exposure_tolerance_ms=page.exposure_tolerance_ms,
        )
        self.welcome = welcome.model_copy(update={"edition": _digest(welcome.model_dump_json())})

    def place(self, participant: str, token: str) -> exchange.Place:
        """Stores nothing, so a page may ask before the consent. Refuses who could not join."""
        with self._transaction() as db:
            return self._place(db, participant, _digest(token))

    def join(self, joining: exchange.Joining, token: str) -> None:
        """Binds the id to the browser that made `token`. Joining again changes nothing."""
        participant, digest = joining.participant, _digest(token)
        with self._transaction() as db:
            place = self._place(db, participant, digest)
            if place == "here":
                return
            if place == "elsewhere":
                raise ConflictError(self._wording.other_browser)
            if joining.edition != self.welcome.edition:
                raise OutdatedError(self._wording.updated)
            if place == "new":
                self._enrol(db, participant, digest)
            else:
                query = "UPDATE participants SET token_sha256 = ? WHERE id = ?"
                db.execute(query, (digest, participant))
                query = "INSERT INTO later_consents (participant, texts) VALUES (?, ?)"
                db.execute(query, (participant, self._texts))

    def record(self, token: str, results: Sequence[exchange.Result]) -> None:
        """The first result of a trial stands, so sending one again is harmless."""
        with self._transaction() as db:
            person = self._person(db, token)
            for result in results:
                self._record(db, person, result)
            db.execute(
                """UPDATE participants SET active_at = CURRENT_TIMESTAMP, finished_at = CASE
                WHEN NOT EXISTS (SELECT 1 FROM trials WHERE participant = id AND outcome IS NULL)
                THEN CURRENT_TIMESTAMP END WHERE id = ? AND finished_at IS NULL""",
                (person["id"],),
            )

    def standing(self, token: str) -> exchange.Standing:
        with self._transaction() as db:
            person = self._person(db, token)
            query = "SELECT * FROM trials WHERE participant = ? ORDER BY number"
            trials = db.execute(query, (person["id"],)).fetchall()
            to_go = [trial for trial in trials if trial["outcome"] is None]
            completion = None if to_go else self._complete(db, person)
        block = to_go[0]["block"] if to_go else None
        last_block = self._task.blocks if block is None else block - 1
        last = [trial for trial in trials if trial["block"] == last_block]
        score = exchange.BlockScore(
            correct=sum(trial["correct"] == 1 for trial in last),
            answered=sum(trial["outcome"] == "answered" for trial in last),
            timeouts=sum(trial["outcome"] == "timeout" for trial in last),
        )
        return exchange.Standing(
            target_key=person["target_key"],
            distractor_key=person["distractor_key"],
            block=block,
            trials=[self._for_page(trial, person) for trial in to_go if trial["block"] == block],
            last_score=score if last else None,
            completion=completion,
        )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._one_at_a_time, transaction(self._path) as db:
            yield db

    def _place(self, db: sqlite3.Connection, participant: str, digest: str) -> exchange.Place:
        query = "SELECT id, token_sha256 FROM participants WHERE id = ? OR token_sha256 = ?"
        known = [tuple(row) for row in db.execute(query, (participant, digest))]
        if known == [(participant, digest)]:
            return "here"
        if known:
            return "released" if known == [(participant, None)] else "elsewhere"
        if not _ID.fullmatch(participant):
            raise InputError(self._wording.bad_id.replace("{id}", participant))
        if db.execute("SELECT count(*) FROM participants").fetchone()[0] >= MAX_PARTICIPANTS:
            raise ConflictError(self._wording.full)
        return "new"

    def _person(self, db: sqlite3.Connection, token: str) -> sqlite3.Row:
        query = "SELECT * FROM participants WHERE token_sha256 = ?"
        person: sqlite3.Row | None = db.execute(query, (_digest(token),)).fetchone()
        if person is None:
            # Not 401, at which a browser asks for a password.
            raise ForbiddenError(self._wording.signed_out)
        return person

    def _complete(self, db: sqlite3.Connection, person: sqlite3.Row) -> exchange.Completion:
        code, url = self._page.completion_code or person["code"], self._page.completion_url
        db.execute("UPDATE participants SET shown_code = ? WHERE id = ?", (code, person["id"]))
        return exchange.Completion(code=code, url=str(url) if url else None)

    def _enrol(self, db: sqlite3.Connection, participant: str, digest: str) -> None:
        counts = db.execute(
            """SELECT set_number, count(*),
            sum(finished_at IS NOT NULL OR active_at > datetime('now', ?))
            FROM participants GROUP BY set_number""",
            (f"-{IDLE_MINUTES} minutes",),
        )
        # The set with the fewest people who are finished or active; then, with the fewest at all.
        load = {number: (counting, joined) for number, joined, counting in counts}
        set_number = min(self._sets, key=lambda number: load.get(number, (0, 0)))
        random = SystemRandom()
        # A letter first and no look-alikes: the code is copied by hand and into spreadsheets.
        code = "H" + "".join(random.choices("ABCDEFGHJKLMNPQRSTUVWXYZ23456789", k=9))
        keys = random.sample(self._task.keys, 2) if self._task.shuffle_keys else self._task.keys
        db.execute(
            """INSERT INTO participants
            (id, token_sha256, texts, set_number, code, target_key, distractor_key)
            VALUES (?, ?, ?, ?, ?, ?, ?)""",
            (participant, digest, self._texts, set_number, code, *keys),
        )
        plan = plan_trials(list(self._stimuli.values()), set_number, self._task, random)
        db.executemany(
            """INSERT INTO trials (participant, number, block, image, fixation_ms, deadline_ms)
            VALUES (?, ?, ?, ?, ?, ?)""",
            ((participant, number, *trial) for number, trial in enumerate(plan, 1)),
        )

    def _record(self, db: sqlite3.Connection, person: sqlite3.Row, result: exchange.Result) -> None:
        query = "SELECT * FROM trials WHERE participant = ? AND number = ?"
        trial = db.execute(query, (person["id"], result.number)).fetchone()
        if trial is None:
            raise NotFoundError(f"There is no trial {result.number}.")
        if result.key not in (None, *self._task.keys) or (result.rt_ms or 0) > trial["deadline_ms"]:
            raise InputError(f"Trial {result.number} has an unknown key or a late answer.")
        correct = None if result.key is None else result.key == self._right_key(trial, person)
        db.execute(
            """UPDATE trials SET outcome = :outcome, key = :key, correct = :correct, rt_ms = :rt_ms,
            exposure_ms = :exposure_ms, frame_ms = :frame_ms,
            window_width = :window_width, window_height = :window_height
            WHERE participant = :participant AND number = :number AND outcome IS NULL""",
            result.model_dump() | {"participant": person["id"], "correct": correct},
        )

    def _right_key(self, trial: sqlite3.Row, person: sqlite3.Row) -> str:
        is_target = self._stimuli[trial["image"]].is_target
        return str(person["target_key" if is_target else "distractor_key"])

    def _for_page(self, trial: sqlite3.Row, person: sqlite3.Row) -> exchange.Trial:
        practice = trial["block"] == PRACTICE
        return exchange.Trial(
            number=trial["number"],
            image=self._stimuli[trial["image"]].sha256,
            fixation_ms=trial["fixation_ms"],
            exposure_ms=self._task.practice_exposure_ms if practice else self._task.exposure_ms,
            deadline_ms=trial["deadline_ms"],
            right_key=self._right_key(trial, person) if practice else None,
        )


def release_participant(path: Path, participant: str) -> None:
    """Lets the next browser that comes with this id go on where the last one stopped."""
    with transaction(find_database(path)) as db:
        query = "UPDATE participants SET token_sha256 = NULL WHERE id = ?"
        if not db.execute(query, (participant,)).rowcount:
            raise NotFoundError(f"The study has no participant {participant!r}. Check the id.")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
