// Shows one section of index.html at a time. All text goes in as text, never as markup.

export const element = (id) => document.getElementById(id);

let halted = false;

/** `texts` maps the ids of elements to their text. */
export function show(id, texts = {}) {
  if (halted) return;
  for (const [name, text] of Object.entries(texts)) element(name).textContent = text;
  for (const section of document.querySelectorAll("body > section")) {
    section.hidden = section.id !== id;
  }
}

export const notice = (text) => show("notice", { "notice-text": text });

/** A last message, which no screen replaces. */
export function halt(text) {
  notice(text);
  halted = true;
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function spaceBar() {
  return new Promise((resolve) => {
    addEventListener("keydown", function listen(event) {
      if (event.key !== " " || event.repeat || halted) return;
      event.preventDefault();
      removeEventListener("keydown", listen);
      resolve();
    });
  });
}

export function askConsent(text) {
  show("consent", { "consent-text": text });
  return new Promise((resolve) => {
    element("agree").onclick = () => resolve(true);
    element("decline").onclick = () => resolve(false);
  });
}
