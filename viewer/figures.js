// Numbers as text.

/** @param {number} count */
export function formatCount(count) {
  return String(Math.round(count)).replace(/\B(?=(\d{3})+$)/g, ',');
}

/**
 * @param {number} weight
 * @param {string} unit
 */
export function formatWeight(weight, unit) {
  const isTime = unit === 'nanoseconds';
  if (weight === 0 || (!isTime && unit !== 'bytes')) return formatCount(weight);
  const units = isTime ? ['ns', 'µs', 'ms', 's'] : ['B', 'KiB', 'MiB', 'GiB'];
  let scale = 0;
  for (; scale + 1 < units.length && weight >= 1000; scale++) weight /= isTime ? 1000 : 1024;
  const digits = scale === 0 || weight >= 100 ? formatCount(weight) : weight.toPrecision(3);
  return `${digits} ${units[scale]}`;
}

/** @param {number} count */
export function samplesWord(count) {
  return count === 1 ? 'sample' : 'samples';
}

/** @param {number} ms */
export function formatMs(ms) {
  return formatWeight(ms * 1e6, 'nanoseconds');
}

/** @param {number} ms */
export function formatRoundMs(ms) {
  return formatMs(ms).replace(/(\.\d*[1-9])0+ |\.0+ /, '$1 ');
}

/**
 * The times to mark on an axis.
 * @param {number} durationMs
 * @param {number} width in pixels
 */
export function roundTimes(durationMs, width) {
  const least = (durationMs * 80) / Math.max(width, 80);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  const times = [];
  for (let ms = 0; ms < durationMs - least / 2; ms += step) times.push(ms);
  return times;
}

/** @param {number} share */
export function formatShare(share) {
  return `${(100 * share).toFixed(share > 0 && share < 0.01 ? 2 : 1)}%`;
}

/** @param {number} growth */
export function formatGrowth(growth) {
  return `${growth < 0 ? '−' : '+'}${formatShare(Math.abs(growth))}`;
}
