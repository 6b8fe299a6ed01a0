"""An instructor and two students use the hub of docs/hub.md, and meet its refusals."""

import csv
import re
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.hub.machine import documented
from tests.labs.hand_ins import Work
from tests.views.conftest import BROWSER_OPTIONS

LAB = "01_find_var"

# An answer that reports what it can reach while it is graded.
CURIOUS = """
def bug():
    import os, pathlib, socket
    pathlib.Path("scratch.txt").write_text("an answer may write files")
    reached = [path for path in {paths} if os.path.exists(path)]
    for file in pathlib.Path("/proc").glob("[0-9]*/environ"):
        if os.access(file, os.R_OK) and b"JUPYTERHUB" in file.read_bytes():
            reached.append("token")
    if socket.socket().connect_ex(("127.0.0.1", {port})) == 0:
        reached.append("hub")
    raise ValueError(f"it reached {{len(reached)}} things: {{reached}}")
"""


def each(function, people):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(function, people))


@pytest.fixture(scope="module")
def course(hub):
    """Everybody has logged in. Return the instructor's course folder."""
    each(lambda person: person.start_server(), hub.members)
    return hub.teacher.home / "course"


def lab_goes_round(hub, course):
    """From release to feedback. Return what collecting and grading printed."""

    def solve(student):
        student.run(documented("fetch_assignment"))
        work = Work(1, student.name, (student.home / LAB / work_file).read_bytes())
        if student is hub.ada:
            work.cells.append(work["variant_answer"])  # a pasted cell
        else:
            paths = [course / "source", course / "gradebook.db", course / "submitted", hub.folder]
            curious = CURIOUS.format(paths=list(map(str, paths)), port=hub.port)
            work["bug_answer"]["source"] = curious
        # The path to which the lesson links.
        saved = {"type": "file", "format": "text", "content": work.saved().decode()}
        assert student.ask("PUT", f"api/contents/labs/{work_file}", **saved).ok
        if student is hub.ben:
            renamed = {"path": f"{LAB}/final version.ipynb"}
            assert student.ask("PATCH", f"api/contents/{LAB}/{work_file}", **renamed).ok
        student.run(documented("nbgrader submit"))

    work_file, students = f"{LAB}.ipynb", [hub.ada, hub.ben]
    hub.teacher.run(documented("release_assignment"))
    each(solve, students)
    hub.ben.run(  # three hand-ins that must not count: as another, by hand, and with a link
        f"nbgrader submit {LAB} --student {hub.ada.name}\n"
        f"cd {hub.folder}/exchange/opscope/inbound && mkdir a+{LAB}+b\n"
        f"later='{hub.ben.name}+{LAB}+2999-01-01 00:00:00 UTC+x' && mkdir \"$later\"\n"
        f'ln -s {course}/source/{LAB}/{work_file} "$later"'
    )
    printed = hub.teacher.run(documented("nbgrader collect"))
    each(lambda student: student.run(documented("fetch_feedback")), students)
    return printed


@pytest.fixture(scope="module")
def grading(hub, course):
    """It goes on while the browser's test runs, as it would in a class."""
    with ThreadPoolExecutor() as pool:
        yield pool.submit(lab_goes_round, hub, course)


@pytest.fixture(scope="module")
def graded(grading):
    return grading.result()


def feedback_of(student):
    (page,) = (student.home / LAB / "feedback").glob("*/*.html")
    return page.read_text("utf-8")


def test_a_student_logs_in_and_steps_through_a_lesson(hub, grading, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=chromium, args=BROWSER_OPTIONS)
        page, outside = browser.new_page(viewport={"width": 1280, "height": 1000}), []
        page.set_default_timeout(120_000)
        page.route(
            lambda asked: not asked.startswith((hub.url, "blob:", "data:")),
            lambda route: (outside.append(route.request.url), route.abort()),
        )
        lesson = min((hub.ada.home / "lessons").glob("*.ipynb")).name
        page.goto(f"{hub.url}/hub/user-redirect/lab/tree/lessons/{lesson}")
        page.get_by_label("Username").fill(hub.ada.name)
        page.get_by_label("Password").fill(hub.ada.password)
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#jp-main-statusbar")).to_contain_text("| Idle")
        page.locator(".jp-CodeCell .jp-InputPrompt").first.click()
        page.keyboard.press("Control+Enter")
        stepper = page.locator("[data-step]").first
        step = int(stepper.get_attribute("data-step"))
        stepper.press("ArrowRight")
        page.wait_for_function(f"document.querySelector('[data-step]').dataset.step > {step}")
        page.screenshot(path=tmp_path / "lesson.png")
        assert outside == []
    (connection,) = hub.ada.home.glob(".local/share/jupyter/runtime/kernel-*.json")
    assert "curve_secretkey" in connection.read_text()


def test_each_student_gets_their_marks_and_their_own_feedback(hub, course, graded):
    with (course / "grades.csv").open(newline="") as file:
        scores = {row["student_id"]: float(row["score"]) for row in csv.DictReader(file)}
    assert scores == {hub.ada.name: 10, hub.ben.name: 8}
    assert "Score: 10.0 / 10.0" in feedback_of(hub.ada)
    assert "Score: 8.0 / 10.0" in feedback_of(hub.ben)
    assert "final version.ipynb was graded" in graded


def test_graded_code_reaches_neither_the_course_nor_the_hub(hub, graded):
    assert set(re.findall(r"it reached \d+ things", feedback_of(hub.ben))) == {
        "it reached 0 things"
    }


def test_collect_names_what_it_leaves_out(hub, graded):
    assert sorted(re.findall(r"Not collected, since (.*?): /", graded)) == [
        f"{LAB}.ipynb is not an ordinary file",
        "nbgrader did not write it so, or its account is gone",
        f"{hub.ben.name} handed it in as {hub.ada.name}",
    ]


def test_a_student_cannot_read_what_is_not_theirs(hub, course, graded):
    exchange = hub.folder / "exchange/opscope"
    files = [course / "source" / LAB / f"{LAB}.ipynb", course / "gradebook.db"]
    files += [hub.ada.home / LAB / f"{LAB}.ipynb", hub.folder / "state/cookie_secret"]
    folders = [hub.ada.home, course / "submitted", exchange / "inbound", exchange / "feedback"]
    assert all(path.exists() for path in [*files, *folders])
    tries = [f"cat {file}" for file in files] + [f"ls {folder}" for folder in folders]
    tries += [f"touch {exchange}/outbound/{LAB}/new", f"touch {hub.folder}/class.toml"]
    output = hub.ben.run("".join(f"! {each}\n" for each in [*tries, f"mv {exchange} {exchange}2"]))
    assert (output.count("Permission denied"), output.count("not permitted")) == (len(tries), 1)
    assert stat.S_IMODE((hub.folder / "state/cookie_secret").stat().st_mode) == 0o600


def test_only_the_instructor_has_formgrader(hub, graded):
    submissions = f"formgrader/api/submissions/{LAB}"
    assert sorted(x["score"] for x in hub.teacher.ask("GET", submissions).json()) == [8, 10]
    assert hub.teacher.session.get(f"{hub.url}/hub/user-redirect/formgrader").ok
    assert hub.ada.ask("GET", submissions).status_code == 404
    for page in f"{hub.teacher.server}/formgrader", f"{hub.ben.server}/lab", f"{hub.url}/hub/admin":
        assert hub.ada.session.get(page).status_code == 403, page
    assert hub.teacher.session.get(f"{hub.ada.server}/lab").status_code == 403


def test_everything_listens_on_loopback_and_runs_as_its_owner(hub, course):
    hub_itself = psutil.Process(hub.process.pid)
    listening = {
        (process.username(), each.laddr.ip)
        for process in [hub_itself, *hub_itself.children(recursive=True)]
        for each in process.net_connections()
        if each.status == psutil.CONN_LISTEN
    }
    assert listening == {(name, "127.0.0.1") for name in ["root", *(x.name for x in hub.members)]}
    # The test chose the ports, and with them the address. This is the one that is shipped.
    assert 'bind_url = "http://127.0.0.1:8000"' in (hub.folder / "jupyterhub_config.py").read_text()


def test_the_hub_does_not_start_beside_an_open_home(hub):
    hub.ben.home.chmod(0o755)
    try:
        refusal = subprocess.run(hub.start_command(), capture_output=True, text=True, timeout=120)
    finally:
        hub.ben.home.chmod(0o700)
    assert refusal.returncode == 1
    assert f"chmod 700 {hub.ben.home}" in refusal.stderr


def test_it_takes_a_password_and_a_place_in_the_class(hub):
    """This one comes last, since it takes a student out of the class."""
    assert hub.stranger.log_in() == 403
    assert hub.ben.log_in() == 302
    roster = hub.folder / "class.toml"
    roster.write_text(roster.read_text().replace(f', "{hub.ben.name}"', ""))
    hub.stop()
    hub.start()
    with_old_cookie = hub.ben.session.get(f"{hub.url}/hub/spawn")
    assert "no longer in this class" in with_old_cookie.text
    assert hub.ben.log_in() == 403
    assert hub.ada.log_in(hub.ben.password) == 403
    assert hub.ada.log_in() == 302
