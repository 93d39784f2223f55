// Times an interaction inside the page: from a key press to the frame after the last change to the main
// area. It knows nothing of either app, so that both are timed alike.
() => {
  const main = document.querySelector("[data-testid=stMain]");
  const app = document.querySelector("[data-testid=stApp]");
  let start, changed, painted, ran;
  addEventListener("keydown", (event) => (start = event.timeStamp), { capture: true, once: true });
  const observer = new MutationObserver((changes) => {
    if (!start) return;
    ran ||= changes.some((change) => change.target === app);
    const drew = ({ type, target }) =>
      main.contains(target) && (type !== "attributes" || target.closest(".js-plotly-plot, img"));
    if (!changes.some(drew)) return;
    changed = performance.now();
    requestAnimationFrame(() => (painted = performance.now()));
  });
  observer.observe(app, { subtree: true, childList: true, attributes: true, characterData: true });
  window.elapsed = () => {
    const done = ran && app.dataset.testScriptState === "notRunning" && painted >= changed;
    if (!done || performance.now() - painted < 700) return 0;
    observer.disconnect();
    return painted - start;
  };
}
