// What this display can do: how long its frames last, and whether the picture fits.

const MEASURED_MS = 1000;
const FEWEST_FRAMES = 10;
const CLOCK_STEP_MS = 1; // Some browsers round their timestamps to this.
const MOST_LATE_FRAMES = 0.25;
const RECENT_TRIALS = 10;
const MOST_MISTIMED = 2;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** The part of the page that can be seen, in CSS pixels. */
export const windowSize = () => ({
  window_width: Math.round(visualViewport.width),
  window_height: Math.round(visualViewport.height),
});

export class Display {
  #task;
  #toleranceMs;
  #intervals = [];
  #mistimed = [];

  constructor(task, toleranceMs) {
    this.#task = task;
    this.#toleranceMs = toleranceMs;
  }

  /** Only the last second counts: a window can move to another screen, or a battery run low. */
  noteInterval(ms) {
    if (ms > 0) this.#intervals.push(ms);
    while (this.#intervals.length > FEWEST_FRAMES && sum(this.#intervals) > MEASURED_MS) {
      this.#intervals.shift();
    }
  }

  get isMeasured() {
    return this.#intervals.length >= FEWEST_FRAMES;
  }

  /** Watches the frames for a second, outside any trial. */
  async measure() {
    const frame = () => new Promise(requestAnimationFrame);
    this.#intervals = [];
    const start = await frame();
    for (let now = start; !this.isMeasured || now - start < MEASURED_MS; ) {
      const before = now;
      now = await frame();
      this.noteInterval(now - before);
    }
  }

  get frameMs() {
    const lowerQuartile = [...this.#intervals].sort((a, b) => a - b)[this.#intervals.length >> 2];
    // The mean evens out a coarse clock; the cuts leave out dropped frames and an earlier rate.
    const single = this.#intervals.filter(
      (interval) => interval >= 0.6 * lowerQuartile && interval <= 1.5 * lowerQuartile,
    );
    return sum(single) / single.length;
  }

  /** Frames a second. It is whole, or noise would pick between 4 and 5 frames for 50 ms at 90. */
  get rate() {
    return Math.round(1000 / this.frameMs);
  }

  framesFor(ms) {
    return Math.max(1, Math.round((ms * this.rate) / 1000));
  }

  get fitsPicture() {
    const isPinched = visualViewport.scale > 1.01; // The picture may then lie off the screen.
    return !isPinched && Math.min(...Object.values(windowSize())) >= this.#task.display_size;
  }

  /** The name of the text that says what to change, or null if trials can run. */
  problem() {
    if (!this.fitsPicture) return "small_window";
    if (!this.isMeasured) return null;
    const { frameMs } = this;
    const wanted = this.#task.exposure_ms;
    const errorMs = Math.abs(this.framesFor(wanted) * frameMs - wanted);
    if (errorMs + CLOCK_STEP_MS > this.#toleranceMs) return "slow_display";
    const late = this.#intervals.filter((interval) => interval - frameMs > this.#toleranceMs);
    return late.length > MOST_LATE_FRAMES * this.#intervals.length ? "unsteady_display" : null;
  }

  /** Notes a trial's exposure. False if too many were off lately; the count then starts again. */
  keepsTime(wantedMs, measuredMs) {
    const isOff = Math.abs(measuredMs - wantedMs) > this.#toleranceMs;
    this.#mistimed = [...this.#mistimed, isOff].slice(-RECENT_TRIALS);
    if (sum(this.#mistimed) <= MOST_MISTIMED) return true;
    this.#mistimed = [];
    return false;
  }
}
