// One trial, frame by frame: fixation, picture, response.
//
// What an animation-frame callback changes reaches the screen when the next frame begins. So the
// onset and offset are the timestamps of the frames after those that made the change.

import { windowSize } from "./display.js";
import { element } from "./screens.js";

/** The same for caps lock and shift. On a layout without Latin letters, the key's position. */
function keyName(event) {
  const name = /^[a-z0-9]$/i.test(event.key) ? event.key : event.code.replace(/^(Key|Digit)/, "");
  return name.toLowerCase();
}

const rounded = (ms) => Math.round(ms * 100) / 100;

class Interruption extends Error {}

/** Follows the frames and key presses of one trial, and notices when the participant leaves. */
class Watch {
  presses = [];
  #listening = new AbortController();
  #left = false;
  #wake = () => {};

  constructor(keys, display) {
    const options = { signal: this.#listening.signal };
    const leave = () => {
      this.#left = true;
      this.#wake(); // A hidden tab gets no frames.
    };
    const press = (event) => {
      const key = keyName(event);
      if (!keys.includes(key) || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      if (!event.repeat) this.presses.push({ key, time: event.timeStamp });
    };
    addEventListener("blur", leave, options);
    document.addEventListener("visibilitychange", leave, options);
    visualViewport.addEventListener("resize", () => display.fitsPicture || leave(), options);
    addEventListener("keydown", press, options);
  }

  /** The next frame's timestamp. Throws if the trial can't be seen or answered. */
  async frame() {
    const away = () => this.#left || element("stage").hidden || !document.hasFocus();
    if (away()) throw new Interruption();
    const time = await new Promise((resolve) => requestAnimationFrame((this.#wake = resolve)));
    if (away()) throw new Interruption();
    return time;
  }

  close() {
    this.#listening.abort();
  }
}

async function draw(file) {
  const bitmap = await createImageBitmap(file);
  const canvas = element("picture");
  [canvas.width, canvas.height] = [bitmap.width, bitmap.height];
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  bitmap.close();
}

function enter(phase) {
  element("stage").dataset.phase = phase;
}

async function fixate(watch, display, ms) {
  const start = await watch.frame();
  enter("fixation");
  let now = start;
  while (!display.isMeasured || now - start < ms - 1.5 * display.frameMs) {
    const before = now;
    now = await watch.frame();
    display.noteInterval(now - before);
  }
}

async function flash(watch, display, trial) {
  const frame = display.frameMs;
  const frames = display.framesFor(trial.exposure_ms);
  await watch.frame();
  enter("picture");
  const onset = await watch.frame();
  let now = onset;
  // Counting by the clock keeps a dropped frame from making the exposure longer.
  while (now - onset < (frames - 1.5) * frame) now = await watch.frame();
  enter("blank");
  now = await watch.frame();
  const seen = { exposure_ms: rounded(now - onset), frame_ms: rounded(frame), ...windowSize() };

  const answer = () =>
    watch.presses.find(({ time }) => time >= onset && time - onset <= trial.deadline_ms);
  // A press just before the deadline may be delivered a frame later.
  while (!answer() && now - onset < trial.deadline_ms + frame) now = await watch.frame();
  const press = answer();
  if (!press) return { outcome: "timeout", ...seen };
  return { outcome: "answered", key: press.key, rt_ms: rounded(press.time - onset), ...seen };
}

/**
 * The trial's result. It is null if the participant left before the picture or the display has a
 * problem, and the trial can then be run again. `beforePicture` is called in the last frame of
 * the fixation.
 */
export async function runTrial(trial, file, keys, display, beforePicture) {
  const watch = new Watch(keys, display);
  let shown = false;
  try {
    await draw(file);
    await fixate(watch, display, trial.fixation_ms);
    if (display.problem()) return null;
    beforePicture();
    shown = true;
    return { number: trial.number, ...(await flash(watch, display, trial)) };
  } catch (error) {
    if (!(error instanceof Interruption)) throw error;
    return shown ? { number: trial.number, outcome: "interrupted" } : null;
  } finally {
    enter("blank");
    watch.close();
  }
}
