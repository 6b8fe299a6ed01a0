"""A static host such as GitHub Pages, and a student who visits it for the first time."""

import json
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.views.conftest import KERNEL_IS_READY

SUBPATH = "/teacher/a-course/"
SECONDS = 300  # only so that a hang ends

NOTEBOOK = "window.jupyterapp?.shell.currentWidget"
COMMAND = "async (name) => { await jupyterapp.commands.execute(name); }"
SET_CELL = """([id, source]) => {
    const cells = [...jupyterapp.shell.currentWidget.model.cells];
    cells.find((cell) => cell.id === id).sharedModel.setSource(source);
}"""


class Host(ThreadingHTTPServer):
    """It serves a folder under a subpath. It is also the browser's proxy for all other addresses.

    A proxy sees the requests of workers and service workers too. This one passes none on.
    """

    request_queue_size = 64

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), lambda *given: _Handler(*given, directory=folder))
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}{SUBPATH}"
        self.outside, self.not_found, self.served = [], [], []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(SimpleHTTPRequestHandler):
    def parse_request(self):
        if not super().parse_request():
            return False
        if self.path.startswith(SUBPATH):
            return True
        if not self.path.startswith("/"):  # a proxy is asked for a whole address
            self.server.outside.append(self.path)
        elif self.path != "/favicon.ico":  # a browser asks for that by itself
            self.server.not_found.append(self.path)
        self.send_error(403)
        return False

    def translate_path(self, path):
        return super().translate_path(path.replace(SUBPATH, "/", 1))

    def log_request(self, code, size=None):
        if code in (200, 404):
            (self.server.served if code == 200 else self.server.not_found).append(self.path)

    def log_message(self, *_):
        pass


class Student:
    """A browser with an empty cache and no saved work."""

    def __init__(self, browser, host):
        self.host, self.errors = host, []
        context = browser.new_context(
            viewport={"width": 1400, "height": 1000},
            proxy={"server": host.address, "bypass": f"<-loopback>,{host.address}"},
        )
        context.set_default_timeout(SECONDS * 1000)
        self.page = context.new_page()
        self.page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))

    def wait_for(self, condition):
        self.page.wait_for_function(condition, polling=200)

    def open(self, notebook):
        """Follow the first page's link to a notebook."""
        self.page.goto(self.host.url)
        self.page.locator(f"li a[href$='{notebook.name}']").click()
        self.wait_for(f"{NOTEBOOK}?.context?.isReady")

    def write(self, cell, source):
        self.page.evaluate(SET_CELL, [cell["id"], "".join(source)])

    def wait_for_autosave(self):
        self.wait_for(f"!{NOTEBOOK}.model.dirty")

    def reload(self):
        self.wait_for("location.search.includes('path=')")
        self.page.reload()
        self.wait_for(f"{NOTEBOOK}?.context?.isReady")

    def cells(self):
        notebook = json.loads(self.page.evaluate(f"{NOTEBOOK}.model.toString()"))
        return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]

    def run_all(self):
        """Run each code cell, and return them all. None may raise or warn."""
        self.wait_for(KERNEL_IS_READY)
        self.page.evaluate(COMMAND, "notebook:clear-all-cell-outputs")
        self.page.evaluate(COMMAND, "notebook:run-all-cells")
        cells = self.cells()
        outputs = [output for cell in cells for output in cell["outputs"]]
        assert [x for x in outputs if "evalue" in x or x.get("name") == "stderr"] == []
        assert all(cell["execution_count"] for cell in cells if cell["source"])
        return cells

    def download(self, folder):
        self.page.get_by_role("menuitem", name="File").click()
        with self.page.expect_download() as started:
            self.page.get_by_role("menuitem", name="Download").click()
        started.value.save_as(folder / started.value.suggested_filename)
