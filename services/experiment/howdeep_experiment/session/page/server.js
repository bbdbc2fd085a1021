// Talks to the server, and keeps in the browser whatever has not reached it yet.

import { sleep } from "./screens.js";

const RETRY_MS = 1000;
const PATIENCE_MS = 60_000;

/** The server has said no, and would again. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Tries until the server answers. Paths are relative, so a proxy may add a prefix. */
export async function request(path, { token, body } = {}) {
  for (;;) {
    try {
      const reply = await fetch(`api/${path}`, {
        method: body ? "POST" : "GET",
        body: JSON.stringify(body),
        headers: { "Content-Type": "application/json", "Howdeep-Token": token ?? "" },
        signal: AbortSignal.timeout(PATIENCE_MS),
      });
      if (reply.status === 204) return null;
      // A page from a proxy or a Wi-Fi login is not JSON, and so counts as a lost connection.
      const isImage = reply.headers.get("Content-Type") === "image/png";
      const content = await (isImage ? reply.blob() : reply.json());
      if (reply.ok) return content;
      if (reply.status < 500 && content.detail) throw new Refusal(reply.status, content.detail);
    } catch (error) {
      if (error instanceof Refusal) throw error;
    }
    await sleep(RETRY_MS);
  }
}

function randomHex() {
  const bytes = crypto.getRandomValues(new Uint8Array(32));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

const storagePrefix = (study, participant) => `howdeep/${study}/${participant}/`;

/** Whether this browser has shown a picture under this id. */
export const hasBegun = (study, participant) =>
  localStorage.getItem(`${storagePrefix(study, participant)}unsent`) !== null;

/** One participant in one tab. */
export class Session {
  #participant;
  #prefix;
  #token;
  #unsent;
  #underWay = [];
  #sending = Promise.resolve();
  #replaced = false;

  /** `onReplaced` is called when a newer tab takes over: two would show each image twice. */
  constructor(study, participant, onReplaced) {
    this.#participant = participant;
    this.#prefix = storagePrefix(study, participant);
    this.#token = this.#load("token") ?? randomHex();
    this.#unsent = this.#load("unsent") ?? [];
    this.#store("tab", randomHex());
    addEventListener("storage", (event) => {
      if (event.key !== `${this.#prefix}tab`) return;
      this.#replaced = true;
      onReplaced();
    });
  }

  /** Where the id has started: "new" if nowhere, "here", "elsewhere" or "released". */
  place() {
    return request("place", { token: this.#token, body: { participant: this.#participant } });
  }

  async join(edition, place) {
    // The server has lost them, and makes a new plan. Its trials' numbers stand for other images.
    if (place === "new" && this.#unsent.splice(0).length) this.#storeUnsent();
    this.#store("token", this.#token);
    const body = { participant: this.#participant, edition };
    await request("join", { token: this.#token, body });
  }

  /** For someone who declines: the name of this entry holds their id. */
  forget() {
    localStorage.removeItem(`${this.#prefix}tab`);
  }

  /** Sends what is unsent, then asks what comes next. */
  async standing() {
    await this.#flush();
    return request("standing", { token: this.#token });
  }

  /** From now on a reload reports the trial as interrupted, so its image is never shown twice. */
  markShown(number) {
    this.#underWay = [{ number, outcome: "interrupted" }];
    this.#storeUnsent();
  }

  /** Does not wait for the server. The promise fails only if the server refuses. */
  record(result) {
    this.#underWay = [];
    this.#unsent.push(result);
    this.#storeUnsent();
    return this.#flush();
  }

  #flush() {
    this.#sending = this.#sending.then(async () => {
      const batch = [...this.#unsent];
      if (!batch.length) return;
      await request("results", { token: this.#token, body: batch });
      this.#unsent.splice(0, batch.length);
      this.#storeUnsent();
    });
    return this.#sending;
  }

  #storeUnsent() {
    this.#store("unsent", [...this.#unsent, ...this.#underWay]);
  }

  #load(name) {
    return JSON.parse(localStorage.getItem(this.#prefix + name));
  }

  #store(name, value) {
    if (!this.#replaced) localStorage.setItem(this.#prefix + name, JSON.stringify(value));
  }
}
