"""JupyterHub for one class on one Linux machine. docs/hub.md says how to set it up.

The hub runs as root. It checks a password with PAM, and starts that user's JupyterLab under the
user's own Unix account. So it is the modes of files that keep students apart.
"""

import os
import pwd
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.parse import quote

from jupyterhub.spawner import Spawner, SpawnException

HERE = Path(__file__).resolve().parent
STATE = HERE / "state"
HANDOUT = HERE / "handout"
BIN = Path(sys.executable).parent
PATH = f"{BIN}:/usr/local/bin:/usr/bin:/bin"


def read_class(file: Path) -> tuple[str, list[str]]:
    """Return the instructor and the students."""
    try:
        match tomllib.loads(file.read_text("utf-8")):
            case {"instructor": str(instructor), "students": list(students)}:
                return instructor, [str(student) for student in students]
        problem = "It needs these two entries"
    except (OSError, ValueError) as error:
        problem = f"{error}. It should look like this"
    sys.exit(f'Cannot use {file}. {problem}:\ninstructor = "teacher"\nstudents = ["ada", "ben"]')


def check_account(name: str) -> None:
    try:
        account = pwd.getpwnam(name)
        mode = Path(account.pw_dir).stat().st_mode
    except (KeyError, OSError):
        sys.exit(f"{name} is in class.toml, but has no Unix account with a home.")
    if account.pw_uid == 0:
        sys.exit(f"{name} is in class.toml, but has the rights of root. Use an ordinary account.")
    if name != name.lower():
        sys.exit(f"{name} could never log in, since JupyterHub puts names in lower case.")
    if mode & 0o077:
        sys.exit(f"Others can enter the home of {name}. Run: chmod 700 {account.pw_dir}")


def check_grading(instructor: str) -> None:
    """Find out now, and not when the first lab is due, whether grading has its sandbox."""
    settings = Path(sys.prefix, "etc/jupyter")
    if not (settings / "nbgrader_config.py").exists():
        sys.exit(f"nbgrader is not set up. Run: ln -s {HERE}/nbgrader_config.py {settings}")
    trial = "bwrap --unshare-all --ro-bind / / --proc /proc true"
    if subprocess.run(trial, shell=True, user=instructor, env={"PATH": PATH}, cwd="/").returncode:
        sys.exit(f"Grading needs bubblewrap, but this fails for {instructor}: {trial}")


def make_folders(instructor: str) -> None:
    STATE.mkdir(exist_ok=True)
    STATE.chmod(0o700)
    course = HERE / "exchange" / "opscope"
    if not course.exists():
        course.mkdir(parents=True)
        course.chmod(0o755)
        shutil.chown(course, instructor)
    # nbgrader insists that all can write here. The sticky bit stops them replacing the course.
    course.parent.chmod(0o1777)


def make_handout() -> None:
    """Write what each student's home gets: the course, with links in place of the labs.

    A lesson's link to a lab then opens the copy that was fetched, which is the one to hand in.
    """
    shutil.rmtree(HANDOUT, ignore_errors=True)
    subprocess.run([BIN / "opscope", "init", HANDOUT], check=True, umask=0o022)
    for name in ["conftest.py", "pytest.ini", "sanitize.cfg"]:  # for those who write lessons
        (HANDOUT / name).unlink(missing_ok=True)
    for lab in list(HANDOUT.glob("labs/*.ipynb")):
        lab.unlink()
        lab.symlink_to(Path("..", lab.stem, lab.name))
    note = "A lab opens once you have fetched it, in the menu Nbgrader, under Assignment List.\n"
    (HANDOUT / "labs" / "00_read_me.txt").write_text(note)


def prepare_server(spawner: Spawner) -> None:
    """Choose what a user's account runs: it gets the files that it lacks, and then JupyterLab."""
    # These hide menu entries. JupyterLab would show Formgrader in a frame, which the hub forbids.
    settings = [HERE / "everyone"]
    if spawner.user.name == INSTRUCTOR:
        # Formgrader takes the folder in which the server starts for the course.
        files = "opscope init course --instructor && cd course || exit"
    elif spawner.user.name in STUDENTS:
        files = f"cp -Rn {shlex.quote(str(HANDOUT))}/* ."
        settings.append(HERE / "student")
    else:  # a login cookie outlives its owner's place in class.toml
        raise SpawnException("You are no longer in this class.", reason="left", status_code=403)
    spawner.environment = {
        "PATH": PATH,
        "JUPYTER_CONFIG_PATH": os.pathsep.join(map(str, settings)),
    }
    # A user's processes must not keep the hub's own terminal or log open.
    script = f'exec </dev/null >.server.log 2>&1; {files}; exec jupyterhub-singleuser "$@"'
    spawner.cmd = ["/bin/sh", "-c", script, "sh"]


if os.geteuid() != 0:
    sys.exit("Start the hub as root, so that it can give each user a server of their own.")
INSTRUCTOR, STUDENTS = read_class(HERE / "class.toml")
for member in [INSTRUCTOR, *STUDENTS]:
    check_account(member)
check_grading(INSTRUCTOR)
make_folders(INSTRUCTOR)
make_handout()

c = get_config()  # noqa: F821

# Passwords travel in the clear, so the hub listens on this machine only, until it has TLS.
c.JupyterHub.bind_url = "http://127.0.0.1:8000"
c.JupyterHub.hub_ip = c.Spawner.ip = "127.0.0.1"

# Nobody is an admin of the hub, so no password opens another user's server.
c.JupyterHub.authenticator_class = "pam"
c.Authenticator.allowed_users = {INSTRUCTOR, *STUDENTS}
c.Authenticator.allow_existing_users = False  # or a name would stay allowed once it has been listed

# JupyterHub makes its secrets at the first start.
c.JupyterHub.cookie_secret_file = str(STATE / "cookie_secret")
c.JupyterHub.db_url = f"sqlite:///{STATE}/jupyterhub.sqlite"
c.ConfigurableHTTPProxy.pid_file = str(STATE / "proxy.pid")
c.ConfigurableHTTPProxy.api_url = "http+unix://" + quote(str(STATE / "proxy.sock"), safe="")
c.ConfigurableHTTPProxy.command = [str(BIN / "configurable-http-proxy")]

c.Spawner.pre_spawn_hook = prepare_server
c.Spawner.env_keep = ["LANG"]
c.Spawner.disable_user_config = True
c.Spawner.http_timeout = 120  # a whole class logs in within the same minute
c.Spawner.args = [
    # Otherwise any account on this machine could listen to what a kernel prints.
    "--MappingKernelManager.transport_encryption=required",
    # A terminal is a login shell by default, which would set PATH anew and lose nbgrader.
    "--ServerApp.terminado_settings={'shell_command': ['/bin/bash']}",
    "--LanguageServerManager.autodetect=False",  # none is installed, and looking slows each start
    # The versions are pinned for the term, so JupyterLab need not look for others.
    "--LabApp.extension_manager=readonly",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
]
