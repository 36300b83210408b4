/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Runs `task` at once, and then after each pause while the tab is visible, until `signal` aborts.
 * @param {number} pauseMs @param {AbortSignal} signal @param {() => Promise<unknown>} task
 */
export async function poll(pauseMs, signal, task) {
  while (!signal.aborted) {
    await task();
    do await sleep(pauseMs);
    while (document.hidden && !signal.aborted);
  }
}
