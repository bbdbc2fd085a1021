// Shows one section of index.html at a time. All text goes in as text, never as markup.

export const element = (id) => document.getElementById(id);

let halted = false;
let wording;

/** The study's text of this name, with its blanks filled in. */
export const say = (name, values = {}) =>
  wording[name].replace(/\{(\w+)\}/g, (_, key) => values[key].toLocaleString(wording.language));

export function useWording(texts) {
  wording = texts;
  document.documentElement.lang = wording.language;
  for (const node of document.querySelectorAll("[data-say]")) {
    node.textContent = say(node.dataset.say);
  }
}

/** `texts` maps the ids of elements to their text. */
export function show(id, texts = {}) {
  if (halted) return;
  for (const [name, text] of Object.entries(texts)) element(name).textContent = text;
  if (!element(id).hidden) return;
  for (const section of document.querySelectorAll("body > section")) {
    section.hidden = section.id !== id;
  }
  scrollTo(0, 0);
}

export const notice = (text) => show("notice", { "notice-text": text });

/** A last message, which no screen replaces. */
export function halt(text) {
  notice(text);
  halted = true;
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** While the keys are still out of sight, the space bar scrolls toward them instead. */
export function spaceBar() {
  const box = (id) => element(id).getBoundingClientRect();
  return new Promise((resolve) => {
    addEventListener("keydown", function listen(event) {
      if (event.key !== " " || halted) return;
      event.preventDefault();
      if (box("keys").bottom > box("start").top + 1) return scrollBy(0, innerHeight / 2);
      if (event.repeat) return;
      removeEventListener("keydown", listen);
      resolve();
    });
  });
}

export function askConsent(text, news) {
  show("consent", { "consent-text": text, "consent-news": news });
  return new Promise((resolve) => {
    element("agree").onclick = () => resolve(true);
    element("decline").onclick = () => resolve(false);
  });
}
