"""The page in real Chromium against the real command."""

import time

import httpx
import pandas as pd
import pytest

from benchmarks.harness.participant import Participant, chromium, experiment_server
from benchmarks.harness.processes import howdeep
from howdeep_experiment.session.export import export_study
from howdeep_experiment.session.study import release_participant
from howdeep_proto.options.experiment import ExportOptions

QUICK = ["--fixation-ms", "100,150", "--practice-exposure-ms", 100, "--blocks", 2]
ANY_EXPOSURE = ExportOptions(exposure_tolerance_ms=1e9)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server(stimuli, consent, tmp_path_factory):
    """Its deadlines are so long that a busy machine causes no timeout."""
    data = tmp_path_factory.mktemp("study") / "study.sqlite"
    options = ["--consent", consent, "--data", data, *QUICK, "--feedback-ms", 1]
    options += ["--deadline-ms", 60_000, "--practice-deadline-ms", 60_000]
    options += ["--completion-code", "C0DE", "--completion-url", "https://example.org/?cc=C0DE"]
    with experiment_server(stimuli, *options) as server:
        server.data = data
        yield server


@pytest.fixture
def context(browser):
    with browser.new_context() as context:
        yield context


def in_block_one(context, server, name):
    person = Participant(context, f"{server.url}/?participant={name}")
    person.consents()
    person.starts("Practice")
    person.answers(2)
    person.starts("Block 1 of 2")
    return person


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def stored(server, name):
    """All of a participant's test trials, in order."""
    export = export_study(server.data, ANY_EXPOSURE)
    trials = pd.concat([export.trials, export.left_out]).sort_values("trial")
    return trials[(trials["participant"] == name) & (trials["block"] > 0)]


def test_a_session_with_a_timeout_and_a_reload_goes_through_analyze(
    browser, stimuli, consent, tmp_path
):
    data, table = tmp_path / "study.sqlite", tmp_path / "trials.csv"
    options = ["--consent", consent, "--data", data, *QUICK, "--feedback-ms", 50]
    with (
        experiment_server(stimuli, *options, "--deadline-ms", 2000) as server,
        browser.new_context() as context,
    ):
        person = Participant(context, f"{server.url}/?PROLIFIC_PID=007&STUDY_ID=1")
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
    assert not person.errors
    assert all(url.startswith(f"{server.url}/") for url in person.requests)
    assert not [url for url in person.requests if "animal" in url or "scene" in url]

    people = tmp_path / "people.csv"
    export = ["export", data, "--out", table, "--participants", people]
    done = howdeep("experiment", *export, "--exposure-tolerance-ms", 10_000)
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
    wait_until(lambda: len(stored(server, "unlucky")))
    server.kill()
    person.answers(3, right=False)
    person.reads("check your connection")
    person.page.close()
    server.start()

    person = Participant(context, f"{server.url}/?participant=unlucky")
    person.starts("Block 2 of 2")
    context.set_offline(True)
    person.answers(4)
    person.reads("check your connection")
    context.set_offline(False)
    person.reads("C0DE")
    assert person.page.get_attribute("#completion-link", "href") == "https://example.org/?cc=C0DE"
    assert stored(server, "unlucky")["correct"].tolist() == [1, 0, 0, 0, 1, 1, 1, 1]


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
    wait_until(lambda: person.page.title() == "left")
    person.starts("Paused")
    person.answers(3)
    person.reads("Block 2")
    assert stored(server, "wanderer")["reason"].fillna("").tolist() == ["interrupted", "", "", ""]
    assert len(set(person.seen)) == len(person.seen)


def test_an_id_belongs_to_one_tab_of_one_browser_until_it_is_released(browser, context, server):
    url = f"{server.url}/?participant=owner"
    first = Participant(context, url)
    first.consents()
    first.reads("Practice")
    second = Participant(context, url)
    first.reads("now open in another tab")
    second.starts("Practice")
    second.answers(2)
    second.reads("Block 1")

    with browser.new_context() as elsewhere:
        stranger = Participant(elsewhere, url)
        stranger.consents()
        stranger.reads("already started in another browser")
        release_participant(server.data, "owner")
        stranger.page.reload()
        stranger.consents()
        stranger.reads("Block 1")


def test_phones_refusers_and_links_without_an_id_store_nothing(browser, context, server):
    with browser.new_context(is_mobile=True, has_touch=True) as phone:
        Participant(phone, f"{server.url}/?participant=phone").reads("needs a computer")
    person = Participant(context, server.url)
    person.reads("no participant id")
    person.page.goto(f"{server.url}/?workerId=refuser")
    person.page.click("#decline")
    person.reads("Nothing about you has been stored")
    person.page.goto(f"{server.url}/?PROLIFIC_PID={{{{%25PROLIFIC_PID%25}}}}")
    person.consents()
    person.reads("is not a participant id")
    joined = export_study(server.data, ANY_EXPOSURE).participants["participant"]
    assert not {"phone", "refuser"} & set(joined)


# Runs one trial on a simulated display, and notes what each of its frames held.
SIMULATED_DISPLAY = """async ({ hz, coarse, dropAt, pressAt }) => {
  const { runTrial } = await import(`./trial.js?${Math.random()}`);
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
  return { result: await runTrial(trial, file, ["s", "l"], () => {}), phases };
}"""


def test_whole_frames_at_any_refresh_rate_and_rt_from_onset(context, server):
    person = Participant(context, server.url)
    person.reads("no participant id")

    def run(hz, coarse=False, drop_at=None, press_at=300):
        display = {"hz": hz, "coarse": coarse, "dropAt": drop_at, "pressAt": press_at}
        done = person.page.evaluate(SIMULATED_DISPLAY, display)
        assert done["phases"].count("fixation") * 1000 / hz == pytest.approx(1200, abs=1000 / hz)
        frames = done["phases"].count("picture")
        assert done["result"]["exposure_ms"] == pytest.approx(frames * 1000 / hz, abs=1)
        return frames, done["result"].get("rt_ms")

    for hz, frames in {24: 1, 60: 3, 75: 4, 120: 6, 144: 7, 240: 12}.items():
        assert run(hz) == run(hz, coarse=True) == (frames, 300)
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
        client.post("/api/join", json={"participant": "private"}).raise_for_status()
        client.get("/missing")
        client.get("/api/welcome", headers=upgrade)
    assert "203.0.113.9" not in server.log()
    assert b"203.0.113.9" not in server.data.read_bytes()
    assert b"private" in server.data.read_bytes()


def test_a_second_server_on_the_same_study_is_refused(stimuli, consent, server):
    done = howdeep("experiment", stimuli, "--consent", consent, "--data", server.data, check=False)
    assert done.returncode == 1
    assert "Another `howdeep experiment` is serving" in done.stderr
