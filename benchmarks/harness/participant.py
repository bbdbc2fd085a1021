"""A scripted participant in real Chromium, who sees the page and presses real keys."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from benchmarks.harness.processes import HOWDEEP, Server, free_port, program

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = 30_000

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
    def __init__(self, context, url):
        self.page = context.new_page()
        self.seen, self.requests, self.errors = [], [], []
        self.page.add_init_script(f"{{{EYES}}}")
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", self._note_violation)
        self.page.goto(url)

    def _note_violation(self, message):
        if "Content Security Policy" in message.text:
            self.errors.append(message.text)

    def reads(self, text):
        visible = self.page.locator("section:visible")
        expect(visible).to_contain_text(text, use_inner_text=True, timeout=PATIENCE_MS)

    def consents(self):
        self.page.click("#agree")

    def starts(self, title):
        self.reads(title)
        self.keys = {
            self.page.inner_text(f"#{side}-meaning") == "animal": self.page.inner_text(
                f"#{side}-key"
            ).lower()
            for side in ("first", "second")
        }
        self.page.keyboard.press("Space")

    def looks(self):
        """The right key for the next picture."""
        glimpse = self.page.evaluate("nextGlimpse()")
        self.seen.append(glimpse["pixels"])
        return self.keys[glimpse["animal"]]

    def answers(self, times=1, right=True):
        for _ in range(times):
            key = self.looks()
            self.page.keyboard.press(key if right else self.keys[key != self.keys[True]])
