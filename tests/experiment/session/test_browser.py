"""The page in real browsers against the real command, mostly on a simulated display."""

import re
import sqlite3
from contextlib import closing

import httpx
import pandas as pd
import pytest

from benchmarks.harness.firefox import firefox
from benchmarks.harness.participant import Participant, chromium, experiment_server
from benchmarks.harness.processes import howdeep, until
from howdeep_experiment.session.export import export_study
from howdeep_experiment.session.study import release_participant
from howdeep_experiment.session.wording import Wording
from howdeep_proto.options.experiment import ExportOptions

QUICK = ["--fixation-ms", 1000, "--practice-exposure-ms", 100, "--blocks", 2]
PATIENT = ["--deadline-ms", 60_000, "--practice-deadline-ms", 60_000, "--feedback-ms", 1]
"""So that a busy machine causes no timeout."""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server(stimuli, consent, tmp_path_factory):
    data = tmp_path_factory.mktemp("study") / "study.sqlite"
    options = ["--consent", consent, "--data", data, *QUICK, *PATIENT]
    options += ["--completion-code", "C0DE", "--completion-url", "https://example.org/?cc=C0DE"]
    with experiment_server(stimuli, *options) as server:
        server.data = data
        yield server


@pytest.fixture
def context(browser):
    with browser.new_context() as context:
        yield context


def visit(context, url, hz=60):
    return Participant(context.new_page(), url, hz)


def joined(server):
    return set(export_study(server.data, ExportOptions()).participants["participant"])


def in_block_one(context, server, name):
    person = visit(context, f"{server.url}/?participant={name}")
    person.consents()
    person.starts("Practice")
    person.answers(2)
    person.starts("Block 1 of 2")
    return person


def stored(server, name):
    """All of a participant's test trials, in order."""
    export = export_study(server.data, ExportOptions())
    trials = pd.concat([export.trials, export.left_out]).sort_values("trial")
    return trials[(trials["participant"] == name) & (trials["block"] > 0)]


def test_a_session_with_a_timeout_and_a_reload_goes_through_analyze(
    browser, stimuli, consent, tmp_path
):
    data, table = tmp_path / "study.sqlite", tmp_path / "trials.csv"
    options = ["--consent", consent, "--data", data, "--fixation-ms", 100, "--blocks", 2]
    options += ["--practice-exposure-ms", 100, "--feedback-ms", 50]
    options += ["--practice-deadline-ms", 60_000, "--deadline-ms", 6000]
    options += ["--exposure-tolerance-ms", 10_000]  # The frames are real, and may come late.
    requests, problems = [], []
    with (
        experiment_server(stimuli, *options) as server,
        browser.new_context() as context,
    ):
        context.on("request", lambda request: requests.append(request.url))
        context.on("weberror", lambda error: problems.append(error.error))
        context.on("console", lambda message: problems.append(message.text))
        person = visit(context, f"{server.url}/?PROLIFIC_PID=007&STUDY_ID=1", hz=None)
        person.reads("Tübingen lab <img src=x onerror=alert(1)>")
        person.consents()
        person.starts("Practice")
        person.answers()
        person.answers(right=False)
        person.starts("Block 1 of 2")
        person.answers(2)
        person.answers(right=False)
        person.looks()
        person.reads("67% of your answers were right. Too slow: 1.")
        assert person.page.evaluate("prompts") == ["Correct", "Wrong", "Please respond faster!"]
        person.starts("Block 2 of 2")
        person.answers()
        person.looks()
        person.page.reload()
        person.starts("Block 2 of 2")
        person.answers(2)
        person.reads("Your completion code")
        code = person.page.inner_text("#code")
        person.page.reload()
        person.reads(code)

    assert len(set(person.seen)) == len(person.seen) == 10
    assert not [it for it in problems if "willReadFrequently" not in str(it)]
    assert all(url.startswith(f"{server.url}/") for url in requests)
    assert not [url for url in requests if "animal" in url or "scene" in url]

    people = tmp_path / "people.csv"
    export = ["export", data, "--out", table, "--participants", people]
    done = howdeep("experiment", *export)
    assert "Left out (interrupted): 1" in done.stdout
    assert pd.read_csv(people)["code"].tolist() == [code]
    trials = pd.read_csv(table, dtype=str, keep_default_na=False)
    assert set(trials["participant"]) == {"007"}
    assert trials["trial"].tolist() == ["3", "4", "5", "6", "7", "9", "10"]
    assert trials["correct"].tolist() == ["1", "1", "0", "", "1", "1", "1"]
    assert trials["timeout"].tolist() == ["0", "0", "0", "1", "0", "0", "0"]
    # The median, as a busy machine drops frames. benchmarks/exposure.py measures the rest.
    assert trials["exposure_ms"].astype(float).median() == pytest.approx(50, abs=17)

    out = tmp_path / "analysis"
    images, train = stimuli / "images", stimuli / "train"
    howdeep("analyze", images, table, "--train", train, "--model", "pixels", "--out", out)
    scores = pd.read_csv(out / "images.csv").set_index("image")["human_score"].dropna()
    answered = trials[trials["correct"] != ""].set_index("image")["correct"]
    assert scores.to_dict() == answered.astype(float).to_dict()


def test_trials_survive_a_lost_connection_a_reload_and_a_killed_server(context, server):
    person = in_block_one(context, server, "unlucky")
    person.answers()
    until(lambda: len(stored(server, "unlucky")))
    server.kill()
    person.answers(3, right=False)
    person.reads("check your connection")
    person.page.close()
    server.start()

    person = visit(context, f"{server.url}/?participant=unlucky")
    person.starts("Block 2 of 2")
    context.set_offline(True)
    person.answers(4)
    person.reads("check your connection")
    context.set_offline(False)
    person.reads("C0DE")
    assert person.page.get_attribute("#completion-link", "href") == "https://example.org/?cc=C0DE"
    assert stored(server, "unlucky")["correct"].tolist() == [1, 0, 0, 0, 1, 1, 1, 1]


def test_unsent_answers_never_land_on_the_images_of_a_new_plan(context, server):
    person = in_block_one(context, server, "restored")
    context.set_offline(True)
    person.answers(4)
    person.reads("check your connection")
    with closing(sqlite3.connect(server.data)) as db, db:  # As in a backup from before they came.
        db.execute("DELETE FROM trials WHERE participant = 'restored'")
        db.execute("DELETE FROM participants WHERE id = 'restored'")
    context.set_offline(False)
    person.reads("not signed in")
    person.page.reload()
    person.consents()
    person.reads("Practice")
    assert stored(server, "restored").empty


def test_only_a_fresh_press_after_the_onset_counts(context, server):
    person = in_block_one(context, server, "fidget")
    keyboard, other = person.page.keyboard, {"s": "l", "l": "s"}

    def dispatch(**event):
        person.page.evaluate("e => dispatchEvent(new KeyboardEvent('keydown', e))", event)

    key = person.looks()
    dispatch(key=other[key], repeat=True)
    keyboard.press(f"Alt+{other[key]}")
    keyboard.press("x")
    keyboard.press(key.upper())  # Caps lock.
    key = person.looks()
    # Both keys in the next fixation, as from an impatient participant.
    person.page.evaluate("""() => new MutationObserver((changes, observer) => {
        if (stage.dataset.phase !== "fixation") return;
        for (const key of "sl") dispatchEvent(new KeyboardEvent("keydown", { key }));
        observer.disconnect();
    }).observe(stage, { attributes: true })""")
    dispatch(key="ы", code=f"Key{key.upper()}")  # A Russian layout.
    person.answers()
    person.answers(right=False)
    person.reads("Block 2")
    trials = stored(server, "fidget")
    assert trials["correct"].tolist() == [1, 1, 1, 0]
    assert (trials["rt_ms"] > 0).all()


def test_leaving_the_window_repeats_a_fixation_but_never_a_picture(context, server):
    person = in_block_one(context, server, "wanderer")
    person.looks()
    person.page.evaluate("dispatchEvent(new Event('blur'))")
    person.reads("Paused")
    person.page.evaluate("""() => new MutationObserver((changes, observer) => {
        if (stage.dataset.phase !== "fixation") return;
        document.dispatchEvent(new Event("visibilitychange"));
        observer.disconnect();
        document.title = "left";
    }).observe(stage, { attributes: true })""")
    person.starts("Paused")
    until(lambda: person.page.title() == "left")
    person.starts("Paused")
    person.answers(3)
    person.reads("Block 2")
    assert stored(server, "wanderer")["reason"].fillna("").tolist() == ["interrupted", "", "", ""]
    assert len(set(person.seen)) == len(person.seen)


def test_an_id_belongs_to_one_tab_of_one_browser_until_it_is_released(browser, context, server):
    url = f"{server.url}/?participant=owner"
    first = visit(context, url)
    first.consents()
    first.reads("Practice")
    second = visit(context, url)
    first.reads("now open in another tab")
    second.starts("Practice")
    second.answers(2)
    second.reads("Block 1")

    with browser.new_context() as elsewhere:
        stranger = visit(elsewhere, url)
        stranger.reads("already started in another browser")
        release_participant(server.data, "owner")
        stranger.page.reload()
        stranger.page.click("#decline")
        stranger.reads("what you did then is kept")
        stranger.page.reload()
        stranger.consents()
        stranger.reads("Block 1")


def test_phones_refusers_and_links_without_an_id_store_nothing(browser, context, server):
    with browser.new_context(is_mobile=True, has_touch=True) as phone:
        visit(phone, f"{server.url}/?participant=phone").reads("needs a computer")
    person = visit(context, server.url)
    person.reads("no participant id")
    person.page.goto(f"{server.url}/?workerId=refuser")
    person.page.click("#decline")
    person.reads("Nothing about you has been stored")
    assert person.page.evaluate("localStorage.length") == 0
    person.page.goto(f"{server.url}/?PROLIFIC_PID={{{{%25PROLIFIC_PID%25}}}}")
    person.reads("is not a participant id")  # Before any consent.
    person.page.goto(f"{server.url}/?participant=ID")
    person.reads("no participant id")
    assert not {"phone", "refuser", "ID"} & joined(server)


def test_declining_admits_what_was_stored_in_another_browser_meanwhile(browser, context, server):
    url = f"{server.url}/?participant=torn"
    late = visit(context, url)
    late.reads("I do not agree")
    with browser.new_context() as elsewhere:
        early = visit(elsewhere, url)
        early.consents()
        early.reads("Practice")
    late.page.click("#decline")
    late.reads("what you did then is kept")


def test_each_link_gives_the_id_that_was_meant(context, server):
    printed = next(word for word in server.log().split() if word.startswith("http"))
    links = {
        "plain": f"{printed}?PROLIFIC_PID=plain&STUDY_ID=1",
        "added": f"{printed}?participant=ID&PROLIFIC_PID=added",
        "repeated": f"{printed}?participant=ID&participant=repeated",
        "pasted": f"{printed}?participant=me?workerId=pasted",
        "+a+b@lab.org": f"{printed}?participant=+a+b@lab.org",
    }
    person = visit(context, printed)
    for link in links.values():
        person.page.goto(link)
        person.consents()
        person.reads("Practice")
    assert joined(server) >= set(links) and not {"ID", "me"} & joined(server)


def test_a_session_keeps_the_id_that_it_began_with(context, server):
    person = in_block_one(context, server, "begun")
    person.page.goto(f"{server.url}/?participant=begun&PROLIFIC_PID=other")
    person.reads("Block 1 of 2")


def test_restarts_during_the_consent_lose_no_trial_and_store_the_text_read(
    browser, context, stimuli, tmp_path
):
    consent, data = tmp_path / "consent.txt", tmp_path / "study.sqlite"
    consent.write_text("First form.")
    options = ["--consent", consent, "--data", data, *QUICK, *PATIENT]
    with experiment_server(stimuli, *options) as server, browser.new_context() as elsewhere:
        server.data = data
        first = visit(context, f"{server.url}/?participant=first")
        second = visit(elsewhere, f"{server.url}/?participant=second")
        first.reads("First form.")
        second.reads("First form.")
        server.kill()
        server.start()
        first.consents()
        first.starts("Practice")
        first.answers(2)
        first.starts("Block 1")
        server.kill()
        first.answers(4)
        first.reads("check your connection")
        first.page.close()

        consent.write_text("Second form.")
        server.start()
        visit(context, f"{server.url}/?participant=first").reads("Block 2")
        assert stored(server, "first")["correct"].tolist() == [1, 1, 1, 1]
        second.consents()
        second.reads("The study was updated")
        assert second.text("consent-text") == "Second form." and joined(server) == {"first"}
        second.consents()
        second.reads("Practice")
    with closing(sqlite3.connect(data)) as db:
        query = "SELECT p.id, consent FROM participants p JOIN texts t ON t.id = p.texts"
        assert dict(db.execute(query)) == {"first": "First form.", "second": "Second form."}


def test_a_slow_display_is_told_so_before_the_consent(context, server):
    person = visit(context, f"{server.url}/?participant=slow", hz=10)
    person.reads("shows 10 frames a second")
    person.page.evaluate("display.hz = 30")
    person.reads("shows 30 frames a second")
    person.page.evaluate("display.hz = 60")
    person.reads("I agree")


def test_the_task_waits_while_the_display_is_unfit(context, server):
    person = in_block_one(context, server, "troubled")
    for change, advice in [("hz: 30", "30 frames a second"), ("hz: 60, lateEvery: 2", "too busy")]:
        key = person.looks()
        person.page.evaluate(f"display = {{ {change} }}")
        person.press(key)
        person.reads(advice)
        person.page.evaluate("display = { hz: 60 }")
        person.starts("Paused")
    person.looks()
    person.page.set_viewport_size({"width": 900, "height": 200})
    person.reads("window is too small")
    person.page.set_viewport_size({"width": 900, "height": 500})
    person.starts("Paused")
    person.answers()
    person.reads("Block 2")
    trials = stored(server, "troubled")
    assert trials["reason"].fillna("").tolist() == ["", "", "interrupted", ""]
    kept = trials.loc[trials["reason"].isna(), ["exposure_ms", "window_width", "window_height"]]
    assert kept.to_numpy().tolist() == [[50, 1280, 720], [50, 1280, 720], [50, 900, 500]]


def test_exposures_that_keep_coming_out_wrong_pause_the_task(context, server):
    person = visit(context, f"{server.url}/?participant=stutter")
    person.consents()
    person.starts("Practice")
    person.answers(2)
    person.page.evaluate("display.lateOffset = true")
    person.starts("Block 1")
    person.answers(3)
    person.reads("too busy")
    until(lambda: len(stored(server, "stutter")) == 3)
    assert stored(server, "stutter")["reason"].tolist() == ["exposure"] * 3


def test_a_translated_page_runs_right_to_left_and_shows_the_keys_before_it_starts(
    browser, stimuli, tmp_path
):
    hebrew = {name: f"מלל {number}." for number, (name, _) in enumerate(Wording())}
    hebrew |= {"language": "he", "block": "חלק {block} מתוך {blocks}"}
    texts = {
        "consent": "טופס הסכמה.\n" * 40,
        "instructions": "הביטו בצלב.\n" * 30,
        "wording": Wording(**hebrew).as_toml(),
    }
    options = ["--data", tmp_path / "study.sqlite", *QUICK, *PATIENT]
    for name, text in texts.items():
        (tmp_path / name).write_text(text, "utf-16")
        options += [f"--{name}", tmp_path / name]
    with (
        experiment_server(stimuli, *options) as server,
        browser.new_context(viewport={"width": 500, "height": 400}) as context,
    ):
        person = visit(context, f"{server.url}/?participant=rtl")
        page = person.page

        def check(*ids):
            latin = set(re.findall("[A-Za-z][A-Za-z0-9]*", page.inner_text("body") + page.title()))
            assert latin <= {"S", "L", "animal", "scene", person.text("code")}
            for id in ids:
                assert page.evaluate(f"document.getElementById('{id}').matches(':dir(rtl)')")

        person.reads(hebrew["agree"])
        check("consent", "consent-text", "agree")
        person.consents(hebrew["agree"])
        person.reads(hebrew["practice"])
        check("break", "break-text", "start")
        assert page.evaluate("[scrollY, document.documentElement.lang]") == [0, "he"]
        for _ in range(20):
            first, second = (key.bounding_box() for key in page.locator("kbd").all())
            person.starts(hebrew["practice"])
            if page.is_visible("#stage"):
                break
        assert 0 <= first["y"] <= 400 - first["height"] and first["x"] < second["x"]
        person.answers()
        person.answers(right=False)
        for block in (1, 2):
            person.reads(f"חלק {block} מתוך 2")
            check("break-title")
            page.evaluate("scrollTo(0, 1000)")
            person.starts(f"חלק {block}")
            person.answers(4)
        person.reads(hebrew["thanks"])
        check("end", "end-text")
        assert page.evaluate("prompts") == [hebrew["correct"], hebrew["wrong"]]


def test_a_session_in_firefox(server):
    url = f"{server.url}/?participant=fire+fox"
    with firefox() as page:
        page.set_viewport_size({"width": 900, "height": 200})
        person = Participant(page, url, hz=60)
        person.reads("window is too small")
        page.evaluate("display.hz = 30")
        page.set_viewport_size({"width": 900, "height": 700})
        person.reads("30 frames a second")
        page.evaluate("display.hz = 60")
        person.consents()
        person.starts("Practice")
        person.answers(2)
        person.starts("Block 1")
        person.answers(3)
        person.looks()
        page.goto(url)
        person.starts("Block 2")
        person.answers(4, right=False)
        person.reads("C0DE")
    trials = stored(server, "fire+fox").dropna(subset="correct")
    assert trials["correct"].tolist() == [1, 1, 1, 0, 0, 0, 0]
    assert set(zip(trials["exposure_ms"], trials["window_height"], strict=True)) == {(50, 700)}


# Runs one trial on a simulated display, and notes what each of its frames held.
ONE_TRIAL = """async ({ hz, coarse, dropAt, pressAt }) => {
  const { runTrial } = await import("./trial.js");
  const { Display } = await import("./display.js");
  const display = new Display({ exposure_ms: 50, display_size: 8 }, 10);
  const file = new ImageData(8, 8);
  const phases = [];
  let frame = 0;
  stage.hidden = false;
  window.requestAnimationFrame = (callback) => queueMicrotask(() => {
    const shown = () => phases.filter((phase) => phase === "picture").length;
    const isShown = stage.dataset.phase === "picture";
    for (let n = isShown && shown() === dropAt ? 2 : 1; n--; frame++) {
      phases.push(stage.dataset.phase);
    }
    const clock = (index) => coarse ? Math.floor(index * 1000 / hz) : index * 1000 / hz;
    const press = clock(phases.indexOf("picture") + 1) + pressAt;
    if (shown() && clock(frame) >= press) {
      const event = new KeyboardEvent("keydown", { key: "s" });
      dispatchEvent(Object.defineProperty(event, "timeStamp", { value: press }));
    }
    callback(clock(frame));
  });
  const trial = { number: 1, fixation_ms: 1200, exposure_ms: 50, deadline_ms: 500 };
  return { result: await runTrial(trial, file, ["s", "l"], display, () => {}), phases };
}"""


def test_whole_frames_at_any_refresh_rate_and_rt_from_onset(context, server):
    person = visit(context, server.url)
    person.reads("no participant id")

    def run(hz, coarse=False, drop_at=None, press_at=300):
        display = {"hz": hz, "coarse": coarse, "dropAt": drop_at, "pressAt": press_at}
        done = person.page.evaluate(ONE_TRIAL, display)
        assert done["phases"].count("fixation") * 1000 / hz == pytest.approx(1200, abs=1000 / hz)
        frames = done["phases"].count("picture")
        assert done["result"]["exposure_ms"] == pytest.approx(frames * 1000 / hz, abs=1)
        return frames, done["result"].get("rt_ms")

    for hz, frames in {60: 3, 75: 4, 90: 5, 120: 6, 144: 7, 240: 12}.items():
        assert run(hz) == run(hz, coarse=True) == (frames, 300)
    assert run(89.9) == run(90.1) == (5, 300)  # 4.5 frames go the same way each time.
    assert run(60, drop_at=1) == (3, 300)
    assert run(60, drop_at=2) == (4, 300)  # Too late to mend, so it is recorded as it was.
    assert run(60, press_at=10) == (3, 10)
    assert run(60, press_at=499) == (3, 499)
    assert run(60, press_at=501) == (3, None)


def test_no_address_is_stored_or_logged(server):
    headers = {"Howdeep-Token": "a" * 64, "X-Forwarded-For": "203.0.113.9"}
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    upgrade["Sec-WebSocket-Key"] = "AAAAAAAAAAAAAAAAAAAAAA=="
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as client:
        edition = client.get("/api/welcome").json()["edition"]
        joining = {"participant": "private", "edition": edition}
        client.post("/api/join", json=joining).raise_for_status()
        client.get("/missing")
        client.get("/api/welcome", headers=upgrade)
    assert "203.0.113.9" not in server.log()
    assert b"203.0.113.9" not in server.data.read_bytes()
    assert b"private" in server.data.read_bytes()


def test_a_second_server_on_the_same_study_is_refused(stimuli, consent, server):
    done = howdeep("experiment", stimuli, "--consent", consent, "--data", server.data, check=False)
    assert done.returncode == 1
    assert "Another `howdeep experiment` is serving" in done.stderr
