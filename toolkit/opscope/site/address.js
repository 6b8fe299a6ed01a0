// Keep the open notebook in the page's address, which JupyterLite clears once it has read it.
// A reload then comes back to that notebook, and the address can be given to someone else.

setInterval(() => {
  const path = window.jupyterapp?.shell.currentWidget?.context?.path;
  if (path && path !== new URLSearchParams(location.search).get("path")) {
    history.replaceState(null, "", `?path=${path.split("/").map(encodeURIComponent).join("/")}`);
  }
}, 250);
