// All tabs share one cookie, so each names the user that it was drawn for, and the node serves it for no one else.

const { drawnFor } = document.body.dataset;
const main = document.querySelector("#main");
const tabs = new BroadcastChannel("covey-signed-in");
let putAway;

export function marked(address) {
  const url = new URL(address, location.href);
  if (drawnFor) url.searchParams.set("for", drawnFor);
  return url.href;
}

export const isAway = () => Boolean(putAway);

// What the tab showed, drafts included, leaves the document until its own user is back.
export function giveWayTo(notice) {
  if (putAway) return;
  document.querySelector("dialog[open]")?.close();
  putAway = [...main.childNodes];
  main.replaceChildren(...notice.querySelector("#main").childNodes);
  document.title = notice.title;
  document.querySelector("header").hidden = document.querySelector("#toast").hidden = true;
}

export function comeBack() {
  if (!putAway) return;
  main.replaceChildren(...putAway);
  document.querySelector("header").hidden = false;
  putAway = null;
}

export function onSignIn(listener) {
  if (!drawnFor) return;
  tabs.onmessage = ({ data }) => (data !== drawnFor || putAway) && listener();
  tabs.postMessage(drawnFor);
}

// A link that is followed in this tab is one more of its requests.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a:not([href^='#'], [data-extends], #other-user a)");
  link?.setAttribute("href", marked(link.getAttribute("href")));
});

document.addEventListener("formdata", ({ formData }) => drawnFor && formData.set("for", drawnFor));

// An address is for anyone whom it is passed to.
const address = new URL(location.href);
if (drawnFor && address.searchParams.has("for")) {
  address.searchParams.delete("for");
  history.replaceState(null, "", address);
}
