// Numbers as the panes spell them.

/** @param {number} number */
export function grouped(number) {
  return number.toLocaleString("en-US");
}

/** @type {(number: number, noun: string) => string} */
export function counted(number, noun) {
  return `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  const ms = seconds * 1000;
  return ms < 1 ? `${(ms * 1000).toFixed(0)} µs` : `${ms.toFixed(ms < 100 ? 1 : 0)} ms`;
}
