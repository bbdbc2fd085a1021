"""Applies a dialect to one sheet: its rows -> its trials, with a column per role."""

from collections import Counter
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from howdeep_analysis.trials import cells, checks, columns, dialects, screens
from howdeep_analysis.trials.audit import Exclusion, TrialAudit
from howdeep_analysis.trials.formats import JSON_LINE
from howdeep_analysis.trials.images import as_paths, names_an_image
from howdeep_analysis.trials.sheet import Mask, Sheet, Texts, each
from howdeep_proto.arrays import Indices
from howdeep_proto.errors import InputError, listing
from howdeep_proto.options.trials import TrialOptions

_PRACTICE = "practice (to count it, use --practice keep)"


class SheetReader:
    def __init__(self, sheet: Sheet, options: TrialOptions, audit: TrialAudit) -> None:
        self.sheet, self.options, self.audit = sheet, options, audit
        self.dialect = dialect = dialects.dialect_of(tuple(sheet.header))
        # Each filter's reason -> the rows that it keeps, or drops.
        self.kept = {f"not --keep {rule}": self._matching(rule, "--keep") for rule in options.keep}
        self.dropped = {f"--drop {rule}": self._matching(rule, "--drop") for rule in options.drop}
        self.kinds: dict[str, Exclusion] = {_PRACTICE: "practice"}
        self.kinds.update(dict.fromkeys(self.kept, "keep"))
        self.kinds.update(dict.fromkeys(self.dropped, "drop"))
        self.dropped["screens that were skipped"] = dialect.rows(sheet, dialect.skipped)
        if options.practice != "keep":
            self.dropped[_PRACTICE] = dialect.practised(sheet)
        self.not_dropped = ~np.any(list(self.dropped.values()), axis=0)
        self.wanted = np.all([self.not_dropped, *self.kept.values()], axis=0)
        self.chosen = columns.choose_columns(sheet, self.wanted, options)
        self.texts = {role: sheet.blank() for role in columns.ROLES}
        self.texts |= {role: sheet.column(it.column) for role, it in self.chosen.items()}
        self.texts["response"] = each(cells.first_of_list, self.texts["response"])
        if response := self.chosen.get("response"):  # Browsers save the space bar as a blank.
            self.texts["response"][sheet.cells[:, response.column] == " "] = "space"
        self.runs = dialect.runs(sheet)
        measure, rt = self.chosen.get("measure"), self.chosen.get("rt")
        if measure and rt and measure.column == rt.column:
            raise InputError(f"{sheet.header[rt.column]!r} holds the RTs. Use --measure rt.")
        self.is_only_measured = bool(measure) and not self.chosen.keys() & {"correct", "response"}

    def trials(self, is_image: Callable[[str], bool], marks: Counter[str]) -> dict[str, Any]:
        """An array per role, and for `file`, `row` and what the file has. Empty if none is left.

        `is_image` tells an image from words; `marks` counts what looks like practice.
        """
        audit, seen = self.audit, self._screens(is_image)
        if not seen.image.any():
            audit.drop("no image (instructions, fixation, empty rows)", len(self.sheet))
            return {}
        found = screens.find_trials(seen, self.wanted, self.not_dropped)
        shown, outcome = found.image_row, found.outcome_row
        audit.drop("no image (instructions, fixation, empty rows)", (seen.trial < 0).sum())
        audit.drop("a trial's other screens, or no image", (seen.trial >= 0).sum() - len(shown))
        reasons = {reason: ~(rows[shown] | rows[outcome]) for reason, rows in self.kept.items()}
        reasons |= {reason: rows[shown] | rows[outcome] for reason, rows in self.dropped.items()}
        reasons["images on screens that never take an answer"] = ~found.asks
        stays = np.ones(len(shown), bool)
        for reason, goes in reasons.items():
            audit.drop(reason, (stays & goes).sum(), self.kinds.get(reason))
            stays &= ~goes
        if not stays.any():
            return {}
        checks.check_screens(self.sheet, seen, found, stays, self.wanted, self.options)
        found = screens.Found._make(values[stays] for values in found)
        if self.options.practice == "drop":
            marks.update(checks.practice_marks(self.sheet, found))
        if not self.chosen.keys() & {"response", "rt", "score"} and not self.options.rt_column:
            checks.check_unread_columns(self.sheet, found.outcome_row, seen)
        return self._values(found)

    def _screens(self, is_image: Callable[[str], bool]) -> screens.Screens:
        sheet, dialect, texts = self.sheet, self.dialect, self.texts
        codes = {*dialect.no_response, *map(str.casefold, set(self.options.no_response) - {"none"})}
        self.says_none = each(lambda cell: cell.casefold() in codes, texts["response"], bool)
        if dialect.responses:
            self.says_none |= ~dialect.rows(sheet, dialect.responses)
        outcome = each(cells.truth, texts["correct"], float)
        judged, right = ~np.isnan(outcome), outcome == 1
        keyed = each(cells.is_filled, texts["response"], bool)
        timed = each(cells.is_time, texts["rt"], bool)
        responded = next(filter(np.any, (keyed, timed)), judged) & ~self.says_none
        if self.is_only_measured:
            responded = each(cells.is_filled, texts["measure"], bool)

        pictures = set(filter(names_an_image, set(texts["image"])))
        files = set(filter(is_image, pictures))
        if len(files) > len(pictures) / 2 and "score" not in self.chosen:
            pictures = files  # The rest are words, such as "+" or a question.
        images = each(lambda cell: as_paths(cell) if cell in pictures else "", texts["image"])
        masks = screens.find_masks(images, responded | right)
        self.audit.assume(f"Taken for masks: {listing(sorted(set(images[masks])))}.", masks.any())
        images[masks] = ""

        # Without an image, what a screen shows tells its kind.
        shows = np.select([masks, images != ""], ["mask", "image"], ":" + texts["image"])
        kinds = pd.factorize(dialect.joined(sheet, dialect.screen) + shows)[0]
        if dialect.marks_every_trial and "correct" in self.chosen:
            kinds = 2 * kinds + (judged & bool(self.chosen["correct"].component))
        if dialect.marks_unscored_wrong:
            judged &= np.isin(kinds, kinds[right])
        people = self.runs if self.runs.any() else texts["participant"]
        numbers = dialect.joined(sheet, dialect.trial)
        kinds_recur = bool(numbers.any()) or self.options.consecutive_rows == "one-trial"
        trials, again = screens.number_trials(people, images, numbers, kinds, kinds_recur)
        responses = np.where(responded, texts["response"], "")
        return screens.Screens(images, kinds, trials, again, responses, responded, judged, right)

    def _values(self, found: screens.Found) -> dict[str, Any]:
        sheet, audit, shown = self.sheet, self.audit, found.image_row
        late = (found.late_row >= 0) & (self.options.late_responses == "count")
        rows = np.where(late, found.late_row, found.outcome_row)
        names = {role: sheet.header[it.column] for role, it in self.chosen.items()}
        roles = ", ".join(f"{role} is {names[role]!r}" for role in columns.ROLES if role in names)
        audit.assume(f"Read as {self.dialect.name}: {roles}.")
        audit.assume("Responses were joined to the image before them.", (rows != shown).any())
        audit.assume("Late responses count, without their RTs.", late.any())

        values: dict[str, Any] = {"file": np.array(sheet.file, object), "row": sheet.numbers[rows]}
        values |= {f"has_{role}": role in names for role in ("response", "rt", "score")}
        values["is_only_measured"] = self.is_only_measured
        for role, column in self.texts.items():
            # The image's row and the outcome's fill each other's gaps, but not with a response.
            own, other = (shown, rows) if role in columns.OF_THE_IMAGE else (rows, shown)
            if role in ("response", "timeout") or (role == "rt" and "response" not in names):
                other = own
            texts = np.where(each(cells.is_filled, column[own], bool), column[own], column[other])
            if role in ("response", "rt"):
                texts[self.says_none[rows]] = ""
            if role == "rt":
                texts[late | self.dialect.rows(sheet, self.dialect.untimed)[rows]] = ""
            found_in = cells.Column(names.get(role, ""), texts, lambda n: sheet.place(rows[n]))
            values[role] = cells.read(role, found_in, self.options, self.dialect.rt_unit, audit)
        values["id_is_file"] = values["is_one_run"] = False
        if "score" not in names:
            values |= self._participants(values["participant"], rows)
        return {name: np.broadcast_to(value, len(rows)) for name, value in values.items()}

    def _participants(self, ids: Texts, rows: Indices) -> dict[str, Any]:
        sheet, source, runs = self.sheet, self.options.participant_from, self.runs[rows]
        named = set(filter(bool if source == "column" else cells.is_filled, set(ids)))
        missing = set(ids) - named
        if named and missing and (any(missing) or len(named) > 1):
            as_id = ", or --participant-from column if that is the id" if any(missing) else ""
            raise InputError(
                f"{sheet.place(rows[np.isin(ids, list(missing))][0])} has no participant, and the "
                f"file holds {listing(sorted(named), 3)}. Fill in the id, or use "
                f"--drop 'participant={','.join(sorted(missing))}'{as_id}."
            )
        if named:
            return {"participant": named.pop() if missing else ids}
        if source == "column" or (JSON_LINE in sheet.header and not (source or runs.any())):
            raise InputError(
                f"{sheet.file!r} has no participant ids. Name them with --participant-column "
                f"({JSON_LINE} for a person per line of JSON), or use --participant-from file."
            )
        if source is None and len(set(runs)) > 1:
            self.audit.assume(f"Each run of {self.dialect.name} in a file is a participant.")
            return {"participant": f"{self._own_id()} #" + runs}
        part = {"prefix": "the start of its name", "folder": "its folder"}.get(source or "")
        self.audit.assume(f"A file's participant is given by {part or 'its name'}.")
        return {"participant": self._own_id(), "id_is_file": not source, "is_one_run": runs.any()}

    def _own_id(self) -> str:
        path, source = PurePosixPath(self.sheet.file), self.options.participant_from
        if source == "folder":
            if len(path.parts) == 1:
                raise InputError(f"--participant-from folder: {str(path)!r} is in no sub-folder.")
            return path.parts[0]
        if source == "prefix" or (source is None and path.name.startswith("sub-")):
            return path.stem.partition("_")[0]
        return str(path.with_suffix(""))

    def _matching(self, rule: str, flag: str) -> Mask:
        """The rows with COLUMN=VALUE[,VALUE]. COLUMN may be a role."""
        sheet, (name, _, values) = self.sheet, map(str.strip, rule.partition("="))
        is_role, rows = name in {*columns.ROLES} - {*sheet.header}, np.ones(len(sheet), bool)
        if is_role and (chosen := columns.choose_columns(sheet, rows, self.options, name)):
            column = sheet.column(chosen[name].column)
        elif is_role and name == "participant":
            column = sheet.blank() + self._own_id()
        else:
            column = sheet.column(columns.find_column(sheet, name, flag))
        return np.asarray(each(cells.one_of(values), column, bool))
