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

/** @param {number} share */
export function formatShare(share) {
  return `${(100 * share).toFixed(share > 0 && share < 0.01 ? 2 : 1)}%`;
}

/** @param {number} growth */
export function formatGrowth(growth) {
  return `${growth < 0 ? '−' : '+'}${formatShare(Math.abs(growth))}`;
}
