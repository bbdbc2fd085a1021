"""Simulated studies, written as each program would save them."""

import csv
import io
import json
import sqlite3
from contextlib import closing
from itertools import count
from typing import NamedTuple

KEYS = {"animal": "f", "other": "j"}
DEADLINE = 1500
IMAGES = [f"{label}/{label[0]}{n}.jpg" for label in KEYS for n in range(12)]


class Trial(NamedTuple):
    image: str
    label: str
    key: str | None
    rt: int | None
    practice: bool

    @property
    def answer(self):
        return KEYS[self.label]

    @property
    def right(self):
        return self.key == self.answer

    @property
    def phase(self):
        return "practice" if self.practice else "main"


def simulate(random):
    """Participant -> trials. Everybody sees the same images, and some practise first."""
    images = random.sample(IMAGES[:12], 8) + random.sample(IMAGES[12:], 8)
    practice, timeouts = random.choice([0, 2, 3]), random.choice([0, 0.05, 0.15])

    def trial(name, is_practice):
        label, image = name.split("/")
        if random.random() < timeouts:
            return Trial(image, label, None, None, is_practice)
        key = KEYS[label] if random.random() < 0.8 else random.choice("fj")
        return Trial(image, label, key, random.randrange(250, DEADLINE - 20), is_practice)

    unseen = sorted(set(IMAGES) - set(images))
    return {
        f"{number:03}": [trial(name, True) for name in random.sample(unseen, practice)]
        + [trial(name, False) for name in random.sample(images, len(images))]
        for number in range(1, random.randint(2, 4) + 1)
    }


def table(rows, delimiter=",", absent=""):
    file = io.StringIO()
    header = dict.fromkeys(name for row in rows for name in row)
    writer = csv.DictWriter(file, header, absent, delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue()


def one_file(name, rows, **form):
    def save(study, hide):
        return {name: table([hide(r) for p in study.items() for r in rows(*p)], **form)}

    return save


def file_each(name, rows, **form):
    def save(study, hide):
        return {name.format(p): table([*map(hide, rows(p, t))], **form) for p, t in study.items()}

    return save


def plain(person, trials):
    for t in trials:
        yield {"subject": person, "image": t.image, "correct": int(t.right), "rt": t.rt} | {
            "phase": t.phase
        }
    yield {"subject": person, "phase": "break"}


def jspsych(person, trials, answer_on="image"):
    """`answer_on` is the screen that takes the response: the image, a mask or a prompt."""
    index = count()

    def screen(plugin, stimulus, **fields):
        number = next(index)
        own = {"trial_type": f"{plugin}-keyboard-response", "stimulus": stimulus}
        times = {"trial_index": number, "time_elapsed": 700 * number}
        return own | times | {"rt": None, "response": None} | fields

    yield screen("html", "<p>First some practice. Press any key.</p>", rt=3100, response=" ")
    for number, t in enumerate(trials):
        outcome = {"rt": t.rt, "response": t.key, "correct": t.right, "task": t.phase}
        yield screen("html", "+")
        yield screen("image", f"img/{t.image}", **outcome if answer_on == "image" else {})
        if answer_on != "image":
            yield screen(
                "image", f"img/mask{number % 5}.png", **outcome if answer_on == "mask" else {}
            )
        if answer_on == "prompt":
            yield screen("html", "Animal?", **outcome)
        if t.practice:
            yield screen("html", f'<img src="img/{t.image}"> was {t.label}')
        if number % 6 == 5:
            yield screen("html", "<p>Rest</p>", rt=5000 + number, response="f")


def jatos(study, hide):
    lines = (json.dumps([*map(hide, jspsych(*person))]) for person in study.items())
    return {"results.txt": "\n".join(lines)}


def psychopy(person, trials):
    session = {"participant": person, "psychopyVersion": "2024.2.3"}
    yield {"ready.keys": "space", "ready.rt": 2.5} | session
    for number, t in enumerate(trials):
        loop, component = ("practiceLoop", "trainKey") if t.practice else ("trials", "key")
        yield {"image": t.image, "corrAns": t.answer, f"{loop}.thisN": number} | {
            f"{component}.keys": t.key or "None",
            f"{component}.corr": int(t.right),
            f"{component}.rt": t.rt and t.rt / 1000,
            "sure.keys": str(number % 4),
            "sure.rt": 1 + number / 7,
            **session,
        }


def pavlovia(person, trials):
    for number, t in enumerate(trials):
        presses = 1 + (number % 5 == 0)
        keys, times = ([t.key, "j"], [t.rt / 1000, 1.49]) if t.key else ([], [])
        yield {
            "resp.keys": json.dumps(keys[:presses], separators=",:") if keys else "",
            "resp.corr": int(t.right),
            "resp.rt": json.dumps(times[:presses], separators=",:") if keys else "",
            f"{t.phase}.thisN": number,
            "image": f"stimuli\\{t.image}",
            "participant": person,
            "psychopyVersion": "2023.1.0",
        }


def mouse(person, trials):
    for t in trials:
        yield {"image": t.image, "block": t.phase, "mouse.corr": int(t.right)} | {
            "mouse.clicked_name": [t.key] if t.key else [],
            "mouse.time": [t.rt / 1000] if t.key else [],
            "participant": person,
            "psychopyVersion": "2024.1.4",
        }


def psiturk_entries(trials):
    yield {"phase": "INSTRUCTIONS", "action": "Begin"}
    for t in trials:
        yield {"phase": t.phase, "image": t.image, "response": t.key or "", "correct": t.right} | {
            "rt": t.rt or -1
        }


def psiturk_database(study, hide):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE study (uniqueid, workerid, status, mode, datastring)")
        for person, trials in (study | {"quitter": study["001"][:3]}).items():
            data = json.dumps({"data": [{"trialdata": hide(e)} for e in psiturk_entries(trials)]})
            session = f"{person}:A1", person, 6 if person == "quitter" else 4, "live", data
            database.execute("INSERT INTO study VALUES (?, ?, ?, ?, ?)", session)
        database.commit()
        return {"participants.db": database.serialize()}


def psiturk_trialdata(study, hide):
    file = io.StringIO()
    for person, trials in (study | {"debugX": study["001"][:3]}).items():
        for number, entry in enumerate(psiturk_entries(trials)):
            row = f"{person}:A1", number, 1700000000000 + number, json.dumps(hide(entry))
            csv.writer(file).writerow(row)
    return {"trialdata.csv": file.getvalue(), "questiondata.csv": "001:A1,age,31\n002:A1,age,28\n"}


def opensesame(person, trials):
    for number, t in enumerate(trials):
        yield {
            "acc": 50 + number,
            "avg_rt": 600,
            # The variables without an item's name are those of the rating that came last.
            "correct": "undefined",
            "correct_judge": int(t.right),
            "correct_rating": "undefined",
            "correct_response": t.answer,
            "image": t.image,
            "opensesame_version": "4.0.13",
            "practice": "yes" if t.practice else "no",
            "response": 1 + number % 3,
            "response_judge": t.key or "None",
            "response_rating": 1 + number % 3,
            "response_time": 900 + number,
            "response_time_judge": t.rt or DEADLINE + number / 10,
            "response_time_rating": 900 + number,
            "subject_nr": person,
        }


def gorilla(person, trials, version=1):
    kind, image = (
        ("Zone Type", "image") if version == 1 else ("Response Type", "Spreadsheet: image")
    )
    names = {"answer": "response", "limit": "timedOut", "event": "info"}
    if version == 1:
        names = {
            "answer": "response_keyboard",
            "limit": "timelimit_screen",
            "event": "content_audio",
        }

    def row(screen, what, rt, response="", right=False, late=""):
        return {
            "Screen Number" if version == 1 else "Screen Counter": screen,
            kind: names[what],
        } | {
            "Reaction Time": rt,
            "Response": response,
            "Correct": int(right),
            "Timed Out": late,
        }

    who = {"Participant Public ID": "BLINDED", "Participant Private ID": person}
    yield who | {"Trial Number": "BEGIN TASK", "display": "welcome"} | row(1, "answer", 4000, "go")
    for number, t in enumerate(trials):
        trial = who | {"Trial Number": number, "display": t.phase, image: t.image}
        yield trial | row(1, "limit", 500)
        for _ in range(number % 3):
            yield trial | row(2, "event", 100 + number, "AUDIO STARTED")
        if t.key:
            yield trial | row(2, "answer", t.rt, t.key, t.right)
        else:
            yield trial | row(2, "limit", DEADLINE, late=1)
        yield trial | row(3, "answer", 800, "sure")


def inquisit(person, trials):
    def row(block, kind, response, right, latency, *items):
        own = {"subject": person, "blockcode": block, "trialcode": kind, "response": response}
        shown = {f"stimulusitem{n}": item for n, item in enumerate(items, 1)}
        return own | {"correct": int(right), "latency": latency} | shown

    for t in trials:
        code = {"f": 33, "j": 36, None: 0}[t.key]
        yield row(t.phase, "blank", 0, True, 300, 0, 0)
        yield row(t.phase, t.label, code, t.right, t.rt or DEADLINE, "cross.png", t.image)


def eprime(person, trials):
    session = {"ExperimentName": "Zoo", "Subject": person}
    session |= {"Hello.ACC": 0, "Hello.RESP": "{SPACE}", "Hello.RT": 2000 + int(person)}
    yield session | {"Procedure[Block]": "Rest"}
    for t in trials:
        yield session | {
            "Procedure[Block]": "PracProc" if t.practice else "TrialProc",
            "Image[Trial]": t.image,
            **{"Mask.ACC": 1, "Mask.RESP": "", "Mask.RT": 0},
            "Probe.ACC[Trial]": int(t.right),
            "Probe.CRESP[Trial]": t.answer,
            "Probe.RESP[Trial]": t.key or "",
            "Probe.RT[Trial]": t.rt or 0,
        }


def labjs(person, trials):
    def row(sender, place, end, duration, **fields):
        kind = "flow.Sequence" if end == "completion" else "canvas.Screen"
        own = {"sender": sender, "sender_type": kind, "sender_id": place, "code": "x"}
        return own | {"ended_on": end, "duration": duration, "participant": person} | fields

    for loop, name in enumerate(["Practice loop", "Main loop"]):
        for number, t in enumerate(t for t in trials if t.practice != bool(loop)):
            place, image = f"{loop}_{number}", {"image": t.image}
            outcome = {"response": t.key, "correct": t.right} if t.key else {}
            end = "response" if t.key else "timeout"
            yield row("Cross", f"{place}_0", "timeout", 500, **image)
            yield row("Probe", f"{place}_1", end, t.rt or DEADLINE, **image, **outcome)
            yield row("Go on", f"{place}_2", "response", 700, **image, response="space")
            yield row("Trial", place, "completion", 2500, **image)
        yield row(name, loop, "completion", 60000)


def bids(person, trials, response_rows=False):
    for number, t in enumerate(trials):
        shown = {"onset": 3 * number, "duration": 0.02, "trial_type": t.phase, "stim_file": t.image}
        outcome = {"response": t.key, "response_time": t.rt / 1000} if t.key else {}
        if not response_rows:
            yield shown | {"correct": int(t.right)} | outcome
            continue
        yield shown
        if t.key:
            yield {
                "onset": 3 * number + t.rt / 1000,
                "duration": 0,
                "trial_type": "press",
            } | outcome


def bids_set(**layout):
    events = file_each(
        "sub-{0}/beh/sub-{0}_task-zoo_events.tsv",
        lambda *person: bids(*person, **layout),
        delimiter="\t",
        absent="n/a",
    )
    sidecar = {"correct": {"Description": "The key fits"}, "x": {"Levels": {"correct": "fits"}}}
    others = {
        "task-zoo_events.json": json.dumps(sidecar),
        "participants.tsv": "id\taccuracy\n1\t1\n",
    }
    return lambda study, hide: events(study, hide) | others


class Sample(NamedTuple):
    dialect: str
    save: object
    """(study, a function that takes columns out of a row) -> {file name: content}"""
    signature: str = ""
    """The columns by which the dialect is known."""
    options: dict = {}  # noqa: RUF012


_JSPSYCH = "trial_type"
SAMPLES = {
    "plain": Sample("a plain table", one_file("trials.csv", plain)),
    "jspsych": Sample("jsPsych", file_each("{}.csv", jspsych, absent=""), _JSPSYCH),
    "jspsych mask": Sample(
        "jsPsych", file_each("{}.csv", lambda *p: jspsych(*p, "mask")), _JSPSYCH
    ),
    "jspsych prompt": Sample(
        "jsPsych", file_each("{}.csv", lambda *p: jspsych(*p, "prompt")), _JSPSYCH
    ),
    "jatos": Sample("jsPsych", jatos, _JSPSYCH),
    "psychopy": Sample("PsychoPy", file_each("{}.csv", psychopy), "psychopyVersion"),
    "pavlovia": Sample("PsychoPy", file_each("{}.csv", pavlovia), "psychopyVersion"),
    "mouse": Sample("PsychoPy", file_each("{}.csv", mouse), "psychopyVersion"),
    "psiturk": Sample("psiTurk", psiturk_database),
    "trialdata": Sample("psiTurk", psiturk_trialdata),
    "opensesame": Sample(
        "OpenSesame", file_each("subject-{}.csv", opensesame), "opensesame_version,avg_rt"
    ),
    "gorilla": Sample("Gorilla", one_file("task.csv", gorilla), "Zone Type"),
    "gorilla 2": Sample(
        "Gorilla", one_file("task.csv", lambda *p: gorilla(*p, 2)), "Response Type"
    ),
    "inquisit": Sample("Inquisit", file_each("{}.iqdat", inquisit, delimiter="\t"), "trialcode"),
    "eprime": Sample(
        "E-Prime", one_file("merged.txt", eprime, delimiter="\t", absent="NULL"), "ExperimentName"
    ),
    "labjs": Sample("lab.js", one_file("study.csv", labjs), "sender_type,ended_on"),
    "bids": Sample("BIDS", bids_set(), "onset"),
    "bids responses": Sample(
        "BIDS", bids_set(response_rows=True), "onset", {"responses": "f=animal,j=other"}
    ),
}
