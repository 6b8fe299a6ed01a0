"""The set-up of docs/hub.md, made by that page's own commands, and the people who log in to it.

Only the folders, the ports and the accounts' names differ, so that nothing else is in the way.
"""

import contextlib
import json
import re
import secrets
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import requests
import websocket

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/hub.md").read_text("utf-8"), re.DOTALL)
SECONDS = 180


def documented(words):
    """Return the one block of commands that holds these words."""
    (block,) = [block for block in BLOCKS if words in block]
    return block


def wait_until(condition, explain):
    deadline = time.monotonic() + SECONDS
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.2)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


class Person:
    def __init__(self, hub, role):
        self.hub, self.name = hub, f"ox{secrets.token_hex(4)}{role}"
        self.password = secrets.token_urlsafe()
        self.server = f"{hub.url}/user/{self.name}"
        self.session = requests.Session()

    @property
    def home(self):
        return Path(f"~{self.name}").expanduser()

    def log_in(self, password=None):
        """Fill in the hub's form, in a fresh session. Return the status of its answer."""
        self.session = requests.Session()
        self.session.get(f"{self.hub.url}/hub/login")
        form = {"username": self.name, "password": password or self.password}
        form["_xsrf"] = self.session.cookies["_xsrf"]
        answer = self.session.post(f"{self.hub.url}/hub/login", form, allow_redirects=False)
        return answer.status_code

    def start_server(self):
        assert self.log_in() == 302
        self.session.get(f"{self.hub.url}/hub/spawn")
        page = f"{self.server}/lab"
        wait_until(lambda: self.session.get(page).url.startswith(page), self.hub.log.read_text)

    def ask(self, method, path, /, **body):
        """Make a request of one's own server, as its pages do."""
        token = self.session.cookies.get("_xsrf", path=f"/user/{self.name}/")
        address, headers = f"{self.server}/{path}", {"X-XSRFToken": token}
        return self.session.request(method, address, headers=headers, json=body or None)

    def attempt(self, commands):
        """Type commands into a new terminal of JupyterLab. Return their status and their output."""
        terminal = self.ask("POST", "api/terminals").json()["name"]
        address = f"{self.server}/terminals/websocket/{terminal}"
        cookie = requests.cookies.get_cookie_header(
            self.session.cookies, requests.Request("GET", address)
        )
        connection = websocket.create_connection(
            address.replace("http", "ws", 1), SECONDS, cookie=cookie
        )
        typed = f"bash -ec {shlex.quote(commands)}; echo status=$?.; exit"
        with contextlib.closing(connection):
            connection.send(json.dumps(["stdin", f"{typed}\r"]))
            screen = ""
            while not (ending := re.search(r"status=(\d+)\.", screen)):
                kind, content = json.loads(connection.recv())
                screen += content if kind == "stdout" else ""
        return int(ending[1]), screen[: ending.start()].rpartition("; exit")[2]

    def run(self, commands):
        status, output = self.attempt(commands)
        assert status == 0, output
        return output


class Hub:
    def __init__(self, scratch):
        self.folder, self.log = scratch / "opscope", scratch / "hub.log"
        self.port, self.hub_port = free_ports(2)
        self.url = f"http://127.0.0.1:{self.port}"
        self.teacher, self.ada, self.ben = (Person(self, x) for x in ("teacher", "ada", "ben"))
        self.stranger = Person(self, "stranger")  # has an account, and is not in the class
        self.members = [self.teacher, self.ada, self.ben]
        self.process = None

    def command(self, words):
        here = {"/opt/opscope": sys.prefix, "/srv/opscope": self.folder}
        here |= {role: getattr(self, role).name for role in ("teacher", "ada", "ben")}
        pattern = "|".join(rf"{word}\b" for word in here)
        return re.sub(pattern, lambda found: str(here[found[0]]), documented(words))

    def start_command(self):
        ports = ["--url", self.url, "--JupyterHub.hub_port", str(self.hub_port)]
        return [*shlex.split(self.command("bin/jupyterhub")), *ports]

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.start_command(), cwd="/", stdout=log, stderr=log)

        def answers():
            assert self.process.poll() is None, self.log.read_text()
            with contextlib.suppress(requests.ConnectionError):
                return requests.get(f"{self.url}/hub/health").ok

        wait_until(answers, self.log.read_text)

    def stop(self):
        """End the hub, and whatever it started that does not end with it."""
        if self.process and self.process.poll() is None:
            started = psutil.Process(self.process.pid).children(recursive=True)
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(SECONDS)
            self.process.kill()
            for process in started:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(started, SECONDS)


def remove_account(name):
    if subprocess.run(["id", name], capture_output=True).returncode == 0:
        subprocess.run(["userdel", "--remove", name], check=True, capture_output=True)


@contextlib.contextmanager
def running_hub():
    with contextlib.ExitStack() as undo:
        scratch = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="hub-", dir="/tmp")))
        scratch.chmod(0o755)
        hub = Hub(scratch)
        people = [*hub.members, hub.stranger]
        link = Path(sys.prefix, "etc/jupyter/nbgrader_config.py")
        assert not link.is_symlink(), f"{link} exists: is this the environment of a real class?"
        undo.callback(link.unlink, missing_ok=True)
        for person in people:
            undo.callback(remove_account, person.name)
        subprocess.run(["bash", "-ec", hub.command("useradd")], cwd=ROOT, check=True)
        subprocess.run(["useradd", hub.stranger.name], check=True)
        passwords = "".join(f"{person.name}:{person.password}\n" for person in people)
        subprocess.run(["chpasswd"], input=passwords, text=True, check=True)
        undo.callback(hub.stop)
        hub.start()
        yield hub
