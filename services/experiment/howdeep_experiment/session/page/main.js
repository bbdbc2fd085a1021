// The course of a session: consent, practice, blocks, completion code.

import { askConsent, element, halt, notice, show, sleep, spaceBar } from "./screens.js";
import { Refusal, request, Session } from "./server.js";
import { runTrial } from "./trial.js";

const PRACTICE = 0;
const WAITING =
  "Saving and loading…\n\nIf this takes long, check your connection. Nothing is lost, and the " +
  "study goes on by itself.";

function isPhoneOrTablet() {
  const touchOnly = matchMedia("(pointer: coarse) and (not (any-pointer: fine))").matches;
  return touchOnly || /Mobi|Android|iPhone|iPad/.test(navigator.userAgent);
}

function participantId(parameters) {
  const query = new URLSearchParams(location.search);
  return parameters.map((name) => query.get(name)?.trim()).find(Boolean);
}

function scoreText(score) {
  if (!score) return "";
  const percent = Math.round((100 * score.correct) / score.answered);
  const right = score.answered ? `${percent}% of your answers were right` : "you gave no answers";
  const late = score.timeouts ? ` Too slow: ${score.timeouts}.` : "";
  return `In the last block, ${right}.${late}`;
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
  if (result.outcome === "timeout") return "Please respond faster!";
  if (trial.right_key) return result.key === trial.right_key ? "Correct" : "Wrong";
  return "";
}

async function runBlock(welcome, session, standing, isFirst) {
  const { task } = welcome;
  const { block, trials } = standing;
  const files = await Promise.all(trials.map((trial) => request(`images/${trial.image}`)));
  const practice = block === PRACTICE;
  await takeBreak(welcome, standing, practice ? "Practice" : `Block ${block} of ${task.blocks}`, [
    isFirst ? welcome.instructions : scoreText(standing.last_score),
    practice && "The practice is slower than the study, and tells you whether you were right.",
    `You have ${trials[0].deadline_ms / 1000} s to answer each picture.`,
  ]);
  for (let i = 0; i < trials.length; ) {
    const trial = trials[i];
    const result = await runTrial(trial, files[i], task.keys, () => session.markShown(trial.number));
    if (result) {
      session.record(result).catch(fail);
      i += 1;
    }
    if (!result || result.outcome === "interrupted") {
      await takeBreak(welcome, standing, "Paused", ["Please stay in this window during a block."]);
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

async function main() {
  if (isPhoneOrTablet()) {
    return halt("This study needs a computer with a keyboard. Please open the link on one.");
  }
  notice("Loading…");
  const welcome = await request("welcome");
  const participant = participantId(welcome.id_parameters);
  if (!participant) {
    return halt(
      "This link has no participant id. Please open the study from the site that sent you here." +
        `\n\nResearchers: add ?${welcome.id_parameters[0]}=ID to the address.`,
    );
  }
  const session = new Session(welcome.study, participant, () =>
    halt("The study is now open in another tab. Please close this one."),
  );
  if (!(await session.hasJoined())) {
    if (!(await askConsent(welcome.consent))) {
      return halt("Nothing about you has been stored. You can close this page.");
    }
    notice(WAITING);
    await session.join();
  }
  const side = `${welcome.task.display_size}px`;
  Object.assign(element("picture").style, { width: side, height: side });
  for (let isFirst = true; ; isFirst = false) {
    notice(WAITING);
    const standing = await session.standing();
    if (standing.completion) return finish(standing);
    await runBlock(welcome, session, standing, isFirst);
  }
}

function fail(error) {
  if (error instanceof Refusal) return halt(error.message);
  if (error.name === "SecurityError") {
    return halt("Please allow this site to store data in your browser, then reload the page.");
  }
  halt(`Something went wrong (${error}). Please reload the page to go on where you were.`);
}

main().catch(fail);
