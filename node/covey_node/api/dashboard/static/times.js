// Shows times in the reader's zone and language.

const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];

const FORMATS = {
  clock: (at) => at.toLocaleTimeString([], { hourCycle: "h23" }),
  date: (at) => at.toLocaleString([], { dateStyle: "medium", timeStyle: "medium" }),
  since(at) {
    const seconds = Math.max(0, Math.floor((Date.now() - at) / 1000));
    return seconds < 60 ? `${seconds} s` : `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  },
  ago(at) {
    const seconds = (at - Date.now()) / 1000;
    const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
    return unit ? relative.format(Math.trunc(seconds / size), unit) : seconds > 5 ? "in a moment" : "just now";
  },
};

export function showTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const text = FORMATS[time.dataset.as](at);
    if (time.textContent !== text) time.textContent = text;
    time.title ||= at.toString();
  }
}
