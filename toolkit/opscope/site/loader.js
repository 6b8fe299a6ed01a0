// JupyterLite's kernel loads this in place of Pyodide's own module.

import { loadPyodide as loadPython } from "./pyodide.mjs";
import { instance as loadGraphviz } from "./viz.js";

// The kernel turns a None in a widget's message into undefined, which then drops out of its
// dictionary. By way of JSON it arrives as null, as it does from a kernel on a server.
const SEND_WIDGETS_JSON = `
import json
from js import JSON
from pyodide_kernel.comm import Comm
from pyodide_kernel.jsonutil import json_clean

publish = Comm.publish_msg

def publish_json(self, msg_type, data=None, *more, **options):
    publish(self, msg_type, JSON.parse(json.dumps(json_clean(data or {}))), *more, **options)

Comm.publish_msg = publish_json
`;

export async function loadPyodide(options) {
  const [python, graphviz] = await Promise.all([loadPython(options), loadGraphviz()]);
  // A cell cannot wait for a promise, so Graphviz is ready before views/engine.py calls it.
  const render = (dot) => graphviz.renderString(dot, { format: "svg" });
  python.registerJsModule("viz_js", { render });
  python.runPython(SEND_WIDGETS_JSON, { globals: python.toPy({}) });
  return python;
}
