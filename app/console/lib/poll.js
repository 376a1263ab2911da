// Refreshing while a page is open and its tab is in view.

export const REFRESH_MS = 3000;

/** Have every poll run now, as after a change. */
export const refreshAll = () => dispatchEvent(new Event("refresh"));

/** Run `step` now, and `ms` after each end, until `signal` aborts. Two never overlap. */
export function poll(step, signal, ms = REFRESH_MS) {
  let timer;
  let isRunning = false;
  let isDue = false;

  async function run() {
    clearTimeout(timer);
    isDue = isRunning;
    if (isRunning || signal.aborted || document.hidden) return;
    isRunning = true;
    try {
      await step();
    } finally {
      isRunning = false;
      timer = setTimeout(run, isDue ? 0 : ms);
    }
  }

  document.addEventListener("visibilitychange", run, { signal });
  addEventListener("refresh", run, { signal });
  run();
}
