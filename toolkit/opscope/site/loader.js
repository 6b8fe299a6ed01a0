// JupyterLite's kernel loads this in place of Pyodide's own module.

import { loadPyodide as loadPython } from "./pyodide.mjs";
import { instance as loadGraphviz } from "./viz.js";

// Steppers count on three things that a kernel on a server does, and this one does not.
const MEND_THE_KERNEL = `
import json
from js import JSON
from pyodide_kernel.comm import Comm
from pyodide_kernel.interpreter import Interpreter
from pyodide_kernel.jsonutil import json_clean

publish, handle = Comm.publish_msg, Comm.handle_msg

def publish_json(self, msg_type, data=None, *more, **options):
    """Send a widget's None as null. It would become undefined, and drop out of its dict."""
    publish(self, msg_type, JSON.parse(json.dumps(json_clean(data or {}))), *more, **options)

def handle_json(self, message):
    """Receive a widget's null as None. It would be Pyodide's jsnull, which JSON writes as null."""
    handle(self, message | {"content": json.loads(json.dumps(message["content"]))})

def request(shell):
    """The message that ran the cell. views/slots.py tells by it that this is JupyterLab."""
    message = shell.kernel.get_parent()
    return message | {"msg_type": message["header"]["msg_type"]}

Comm.publish_msg, Comm.handle_msg = publish_json, handle_json
Interpreter.parent_header = property(request)
`;

export async function loadPyodide(options) {
  const [python, graphviz] = await Promise.all([loadPython(options), loadGraphviz()]);
  // A cell cannot wait for a promise, so Graphviz is ready before views/engine.py calls it.
  const render = (dot) => graphviz.renderString(dot, { format: "svg" });
  python.registerJsModule("viz_js", { render });
  python.runPython(MEND_THE_KERNEL, { globals: python.toPy({}) });
  return python;
}
