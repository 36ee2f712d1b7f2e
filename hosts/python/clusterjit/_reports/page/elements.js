// Builds elements and formats numbers. Strings become text nodes, and are never parsed as markup.

const byId = (id) => document.getElementById(id);

// An attribute whose value is a function is a listener. Children that are null are left out.
function populate(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== null) element.append(child);
  }
  return element;
}

function html(tag, attributes = {}, ...children) {
  return populate(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return populate(element, attributes, children);
}

function setChildren(element, ...children) {
  element.replaceChildren();
  populate(element, {}, children);
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const largest = (numbers, least = 0) => numbers.reduce((a, b) => Math.max(a, b), least);
const smallest = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
const counted = (number, noun) => `${formatNumber(number)} ${noun}${number === 1 ? "" : "s"}`;
const threeDigits = (number) => String(Number(number.toPrecision(3)));

function getOrAdd(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

function formatNumber(number) {
  return number.toLocaleString("en-US", {
    minimumFractionDigits: Number.isInteger(number) ? 0 : 2,
    maximumFractionDigits: 2,
  });
}

function formatSeconds(seconds) {
  const size = Math.abs(seconds);
  if (size >= 1 || size === 0) return `${threeDigits(seconds)} s`;
  return size >= 1e-3 ? `${threeDigits(seconds * 1e3)} ms` : `${threeDigits(seconds * 1e6)} µs`;
}

function formatMagnitude(number) {
  const power = Math.min(Math.floor(Math.log10(Math.max(number, 1)) / 3), 5);
  return `${threeDigits(number / 1000 ** power)} ${" kMGTP"[power]}`.trim();
}

function formatCell(value, unit) {
  if (typeof value !== "number") return String(value ?? "");
  if (unit === "seconds") return formatSeconds(value);
  if (unit === "plain") return formatNumber(value);
  return `${unit === "change" && value > 0 ? "+" : ""}${(value * 100).toFixed(1)}%`;
}
