// A page's choices are kept in its address, so that they survive a reload and can be shared.

/** Those without a value are left out. @param {Record<string, string>} choices */
export function keepInAddress(choices) {
  const parameters = String(new URLSearchParams(Object.entries(choices).filter(([, value]) => value)));
  const [page] = location.hash.split("?");
  history.replaceState(null, "", parameters ? `${page}?${parameters}` : page);
}
