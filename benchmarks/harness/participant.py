"""A scripted participant in a real browser, who sees the page and presses real keys."""

import json
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from benchmarks.harness.firefox import FirefoxPage
from benchmarks.harness.processes import HOWDEEP, Server, free_port, program

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

# Notes each picture once it has gone, and whether its left was brighter, as an animal's is;
# and each prompt, which may be gone before a test looks.
EYES = """
const glimpses = [];
let wake = () => {};
window.nextGlimpse = async () => {
  if (!glimpses.length) await new Promise((resolve, reject) => {
    wake = resolve;
    setTimeout(() => reject(new Error("No picture: " + document.body.innerText)), 30000);
  });
  const canvas = glimpses.shift(), half = canvas.width / 2;
  const light = (left) => canvas.getContext("2d").getImageData(left, 0, half, canvas.height)
    .data.reduce((sum, level) => sum + level);
  return { animal: light(0) > light(half), pixels: canvas.toDataURL() };
};
new MutationObserver((changes) => {
  if (changes.some((change) => change.oldValue === "picture")) {
    glimpses.push(document.getElementById("picture"));
    wake();
  }
}).observe(document, { subtree: true, attributeFilter: ["data-phase"], attributeOldValue: true });
window.prompts = [];
new MutationObserver((changes) => {
  for (const { target, addedNodes } of changes) {
    if (target.id === "feedback" && addedNodes.length) prompts.push(addedNodes[0].data);
  }
}).observe(document, { subtree: true, childList: true });
"""

# A display whose frames come as `display` says, however busy the machine is. Each `lateEvery`th
# frame is dropped, and with `lateOffset` the one that would end a picture. Time runs ahead, except
# while the page waits for an answer. Key presses are stamped by the same clock.
SIMULATED_DISPLAY = """
let now = 0, frames = 0, phase;
Object.defineProperty(KeyboardEvent.prototype, "timeStamp", { get: () => now, configurable: true });
window.requestAnimationFrame = (callback) => {
  const stage = document.getElementById("stage"), length = 1000 / display.hz;
  const endsPicture = phase === "picture" && stage.dataset.phase === "blank";
  const isLate = ++frames % display.lateEvery === 0 || (display.lateOffset && endsPicture);
  phase = stage.dataset.phase;
  const frame = () => callback(now += isLate ? 2 * length : length);
  if (stage.hidden) setTimeout(frame);
  else scheduler.postTask(frame, { delay: phase === "blank" && !endsPicture ? length : 0 });
};
"""
READING = """(async (text) => {
  for (const end = Date.now() + 30000; !document.body.innerText.includes(text); ) {
    if (Date.now() > end) throw new Error(`No "${text}" in: ${document.body.innerText}`);
    await new Promise((resolve) => setTimeout(resolve, 10));
  }
})"""


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
        yield browser
        browser.close()


def experiment_server(stimuli, *options):
    port = free_port()
    return Server([*HOWDEEP, "experiment", stimuli, "--port", port, *options], port)


class Participant:
    """On a page of Playwright's or a `FirefoxPage`. With `hz`, on a simulated display."""

    def __init__(self, page, url, hz=None):
        self.page, self.seen = page, []
        self.press = page.press if isinstance(page, FirefoxPage) else page.keyboard.press
        page.add_init_script(f"{{{EYES}}}")
        if hz:
            page.add_init_script(f"{{window.display = {{ hz: {hz} }}; {SIMULATED_DISPLAY}}}")
        page.goto(url)

    def reads(self, text):
        self.page.evaluate(f"{READING}({json.dumps(text)})")

    def text(self, id):
        return self.page.evaluate(f"document.getElementById('{id}').textContent")

    def consents(self, label="I agree"):
        self.reads(label)
        self.page.evaluate("agree.focus()")
        self.press(" ")

    def starts(self, title):
        self.reads(title)
        self.keys = {
            self.text(f"{side}-meaning") == "animal": self.text(f"{side}-key").lower()
            for side in ("first", "second")
        }
        self.press(" ")

    def looks(self):
        """The right key for the next picture."""
        glimpse = self.page.evaluate("nextGlimpse()")
        self.seen.append(glimpse["pixels"])
        return self.keys[glimpse["animal"]]

    def answers(self, times=1, right=True):
        for _ in range(times):
            key = self.looks()
            self.press(key if right else self.keys[key != self.keys[True]])
