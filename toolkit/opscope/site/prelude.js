// JupyterLite's page runs this to its end, and only then starts.

const PATIENCE_MILLISECONDS = 30_000;

// Python sees the saved notebooks through a service worker. JupyterLite does not wait for that, and
// a kernel that starts first never sees them, so a lab's last cell could not find its file.
async function startServiceWorker() {
  const workers = navigator.serviceWorker;
  const script = new URL("../service-worker.js", import.meta.url).href;
  if (!workers.controller?.scriptURL.startsWith(script)) {
    const isInCharge = new Promise((done) => workers.addEventListener("controllerchange", done));
    // A forced reload leaves the page without one, and only a worker at a new address takes over.
    await workers.register(`${script}?${Date.now()}`);
    await isInCharge;
  }
  // Without this note of its own, JupyterLite would take the worker for an old one, and end it.
  const settings = await (await fetch("../jupyter-lite.json")).json();
  const version = settings["jupyter-config-data"].appVersion;
  localStorage.setItem(`${workers.controller.scriptURL}-version`, version);
}

// JupyterLite clears the notebook's path from the address once it has read it. With the path there,
// a reload comes back to that notebook, and the address can be given to someone else.
function keepPathInAddress() {
  const path = window.jupyterapp?.shell.currentWidget?.context?.path;
  if (path && path !== new URLSearchParams(location.search).get("path")) {
    history.replaceState(null, "", `?path=${path.split("/").map(encodeURIComponent).join("/")}`);
  }
}

// Some browsers allow no service worker. All but Python's access to the files still works there.
const givingUp = new Promise((done) => setTimeout(done, PATIENCE_MILLISECONDS));
await Promise.race([startServiceWorker().catch(console.warn), givingUp]);
setInterval(keepPathInAddress, 250);
