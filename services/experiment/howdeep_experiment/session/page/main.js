// The course of a session: display check, consent, practice, blocks, completion code.

import { Display } from "./display.js";
import {
  askConsent, element, halt, notice, say, show, sleep, spaceBar, useWording,
} from "./screens.js";
import { hasBegun, Refusal, request, Session } from "./server.js";
import { runTrial } from "./trial.js";

const PRACTICE = 0;
const OUTDATED = 412;
const PLACEHOLDER = "ID";

function isPhoneOrTablet() {
  const touchOnly = matchMedia("(pointer: coarse) and (not (any-pointer: fine))").matches;
  return touchOnly || /Mobi|Android|iPhone|iPad/.test(navigator.userAgent);
}

/** Of several ids in a link, the one that this browser has started under, or else the first. */
function participantId({ study, id_parameters }) {
  // A plus is no space here, and parameters may have been added with a second question mark.
  const query = new URLSearchParams(location.search.replaceAll("+", "%2B").replaceAll("?", "&"));
  const ids = id_parameters.flatMap((name) => query.getAll(name)).map((id) => id.trim());
  return ids.find((id) => hasBegun(study, id)) ?? ids.find((id) => id && id !== PLACEHOLDER);
}

/** Says what to change, for as long as trials could not be shown properly. */
async function waitForDisplay(display) {
  for (let problem; (problem = display.problem()); await display.measure()) {
    notice(say(problem, { rate: display.rate }));
  }
}

function scoreText(score) {
  if (!score) return "";
  const percent = Math.round((100 * score.correct) / score.answered);
  const right = score.answered ? say("score", { percent }) : say("no_answers");
  return score.timeouts ? `${right} ${say("timeouts", score)}` : right;
}

async function takeBreak(welcome, standing, title, paragraphs) {
  const [first, second] = welcome.task.keys;
  const meaning = (key) =>
    key === standing.target_key ? welcome.target_name : welcome.distractor_name;
  show("break", {
    "break-title": title,
    "break-text": paragraphs.filter(Boolean).join("\n\n"),
    "first-key": first.toUpperCase(),
    "first-meaning": meaning(first),
    "second-key": second.toUpperCase(),
    "second-meaning": meaning(second),
  });
  await spaceBar();
  show("stage");
}

function feedback(trial, result) {
  if (result.outcome === "timeout") return say("faster");
  if (trial.right_key) return say(result.key === trial.right_key ? "correct" : "wrong");
  return "";
}

async function runBlock({ welcome, session, display }, standing, isFirst) {
  const { task } = welcome;
  const { block, trials } = standing;
  const files = await Promise.all(trials.map((trial) => request(`images/${trial.image}`)));
  const practice = block === PRACTICE;
  const title = practice ? say("practice") : say("block", { block, blocks: task.blocks });
  await waitForDisplay(display);
  await takeBreak(welcome, standing, title, [
    isFirst ? welcome.instructions : scoreText(standing.last_score),
    practice && say("about_practice"),
    say("deadline", { seconds: trials[0].deadline_ms / 1000 }),
  ]);
  const pause = async (advice) => {
    await waitForDisplay(display);
    await takeBreak(welcome, standing, say("paused"), [advice]);
  };
  for (let i = 0; i < trials.length; ) {
    const trial = trials[i];
    const markShown = () => session.markShown(trial.number);
    const result = await runTrial(trial, files[i], task.keys, display, markShown);
    if (result) {
      session.record(result).catch(fail);
      i += 1;
    }
    if (!result || result.outcome === "interrupted") {
      await pause(say(display.problem() === "unsteady_display" ? "unsteady_display" : "stay"));
    } else if (!display.keepsTime(trial.exposure_ms, result.exposure_ms)) {
      await pause(say("unsteady_display"));
    } else if (feedback(trial, result)) {
      show("stage", { feedback: feedback(trial, result) });
      await sleep(task.feedback_ms);
      show("stage", { feedback: "" });
    }
  }
}

function finish({ completion, last_score }) {
  if (completion.url) {
    Object.assign(element("completion-link"), { href: completion.url, hidden: false });
  }
  show("end", { "end-text": scoreText(last_score), code: completion.code });
}

/** Up to the consent. Gives what a session needs, or nothing if it ends here. */
async function admit(news = "") {
  const welcome = await request("welcome");
  useWording(welcome.wording);
  if (isPhoneOrTablet()) return halt(say("needs_computer"));
  const participant = participantId(welcome);
  if (!participant) return halt(say("no_id"));
  const session = new Session(welcome.study, participant, () => halt(say("other_tab")));
  const display = new Display(welcome.task, welcome.exposure_tolerance_ms);
  notice(say("waiting"));
  const place = await session.place();
  if (place === "elsewhere") return halt(say("other_browser"));
  if (place === "here") return { welcome, session, display };

  // Before the consent, so that nobody takes a place in a set who can't do the task.
  notice(say("checking_display"));
  await display.measure();
  await waitForDisplay(display);
  const agrees = await askConsent(welcome.consent, news);
  notice(say("waiting"));
  if (!agrees) {
    session.forget();
    const isNew = (await session.place()) === "new";
    return halt(say(isNew ? "declined" : "declined_after_starting"));
  }
  try {
    await session.join(welcome.edition, place);
  } catch (error) {
    if (error.status === OUTDATED) return admit(error.message);
    throw error;
  }
  return { welcome, session, display };
}

async function main() {
  notice("…");
  const admitted = await admit();
  if (!admitted) return;
  const side = `${admitted.welcome.task.display_size}px`;
  Object.assign(element("picture").style, { width: side, height: side });
  for (let isFirst = true; ; isFirst = false) {
    notice(say("waiting"));
    const standing = await admitted.session.standing();
    if (standing.completion) return finish(standing);
    await runBlock(admitted, standing, isFirst);
  }
}

function fail(error) {
  if (error instanceof Refusal) return halt(error.message);
  halt(say(error.name === "SecurityError" ? "needs_storage" : "failure", { error }));
}

main().catch(fail);
