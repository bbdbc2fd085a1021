// While <main> has data-live, fetches it again after that many seconds.

async function freshPage() {
  // Not location.href: fetch refuses an address that holds a password.
  const reply = await fetch(location.origin + location.pathname, {
    headers: { Accept: "text/html" },
    signal: AbortSignal.timeout(15000),
  });
  return new DOMParser().parseFromString(await reply.text(), "text/html");
}

async function keepLive() {
  let shown = document.querySelector("main").outerHTML;
  let seconds;
  while ((seconds = document.querySelector("main").dataset.live)) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
    const isTextSelected = !getSelection().isCollapsed;
    if (document.hidden || isTextSelected) continue;
    const page = await freshPage().catch(() => null);
    const main = page?.querySelector("main");
    document.getElementById("offline").hidden = Boolean(main);
    if (main && main.outerHTML !== shown) {
      shown = main.outerHTML;
      document.title = page.title;
      document.querySelector("main").replaceWith(main);
      showLocalTimes();
    }
  }
}

function showLocalTimes() {
  for (const time of document.querySelectorAll("time")) {
    const style = { dateStyle: "medium", timeStyle: "short" };
    time.textContent = new Date(time.dateTime).toLocaleString([], style);
  }
}

keepLive();
showLocalTimes();
