"""`orch report`, as a file and in a real browser."""

import json
import os
import re
import subprocess

import pytest
from lxml import html

from orchestrator.client.references import resolve
from orchestrator.core.job import Task
from orchestrator.core.resources import Resources
from orchestrator.core.states import Cause, State
from orchestrator.store.home import Home
from orchestrator.views import report_data, report_page
from tests import history

HOSTILE = """</title></style></svg></pre>"'><img src=x onerror=alert(1)><script>alert(1)</script>&amp;"""
# Opens the report at a laptop's and a phone's width, and writes down what the browser made of it.
PROBE = """<!doctype html><meta charset=utf-8><script>
const seen = [];
function look(frame) {
  const view = frame.contentWindow, page = view.document, all = (pattern) => [...page.querySelectorAll(pattern)];
  const outside = (shape) => {
    const [own, box] = [shape, shape.ownerSVGElement].map((each) => each.getBoundingClientRect());
    return own.left < box.left - 1 || own.right > box.right + 1 || own.top < box.top - 2 || own.bottom > box.bottom + 2;
  };
  seen.push({
    title: page.title,
    text: page.body.innerText,
    tags: [...new Set(all("*").map((each) => each.localName))],
    attributes: [...new Set(all("*").flatMap((each) => each.getAttributeNames()))],
    plots: all("svg").filter((each) => each.getBoundingClientRect().height > 20).length,
    outside: all("svg > *").filter(outside).map((each) => each.outerHTML),
    unpainted: all("rect, path, circle").filter((each) => view.getComputedStyle(each).fill == "rgb(0, 0, 0)").length,
    overflow: page.documentElement.scrollWidth - view.innerWidth,
    colours: ["color", "backgroundColor"].map((name) => view.getComputedStyle(page.body)[name]),
  });
  document.getElementById("seen").textContent = JSON.stringify(seen);
}
</script><pre id=seen></pre>
<iframe src=report.html width=1200 onload=look(this)></iframe>
<iframe src=report.html width=390 onload=look(this)></iframe>
"""


def report(user, *arguments):
    return html.fromstring(user("report", "-o", "-", *arguments).stdout)


def text_of(page, identity):
    return " ".join(" ".join(page.get_element_by_id(identity).itertext()).split())


def in_chromium(directory, *, dark):
    (directory / "probe.html").write_text(PROBE)
    argv = ["chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    argv += ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    argv += [f"--user-data-dir={directory / 'profile'}", f"--blink-settings=preferredColorScheme={int(not dark)}"]
    argv += ["--allow-file-access-from-files", *["--no-sandbox"] * (os.geteuid() == 0)]
    argv += ["--dump-dom", (directory / "probe.html").as_uri()]
    page = subprocess.run(argv, capture_output=True, text=True, check=True, timeout=200).stdout
    return json.loads(html.fromstring(page).get_element_by_id("seen").text)


def test_a_real_sweep_is_summed_up_and_its_failures_grouped(user):
    script = "[ {index} -lt 2 ] || { echo error: part {index} is missing >&2; exit 4; }"
    sweep = user.submit("--name", "parts", "--array", "0-4", "--time", "10m", "--shell", script)
    later = user.submit("--array", "0-4", "--after-each", sweep, "--", "true")
    user.finished(later)
    assert text_of(report(user, later), "failures").endswith(f"orch show {sweep}.2")
    assert user("report", "parts", f"{sweep}.1").stdout == "report.html\n"
    page = html.fromstring((user.cwd / "report.html").read_bytes())
    assert "2 succeeded 3 failed" in text_of(page, "summary")
    assert "3 error: part <n> is missing" in text_of(page, "failures")
    assert f"orch retry {sweep} --cause exit" in text_of(page, "failures")
    assert "--time 1m" in text_of(page, "usage")
    assert [len(page.find_class(f"dot {state}")) for state in ("succeeded", "failed")] == [2, 3]
    alone = report(user, f"{sweep}.3")
    assert "error: part 3 is missing" in text_of(alone, "failures")
    assert "exit code 4" in text_of(alone, "timeline")


def test_the_page_does_not_grow_with_the_tasks(user):
    _, tasks = history.big_sweep(Home(user.home), 30_000)
    source = user("report", "-o", "-").stdout
    page = html.fromstring(source)
    assert len(source) < 200_000
    binned = page.xpath("//*[@id='waits']//rect/title/text()")
    assert sum(int(tip.split()[0].replace(",", "")) for tip in binned) == sum(1 + len(task.past) for task in tasks)
    assert "30 tasks of simulate" in text_of(page, "failures")
    assert "orch retry 1 --cause out_of_memory --mem 16G" in text_of(page, "failures")
    assert page.xpath("//*[@id='nodes']//td/text()")[0] == history.BAD_NODE


def test_the_load_adds_up_to_the_run_time_also_in_a_sample(user, monkeypatch):
    home = Home(user.home)
    job, tasks = history.big_sweep(home, 4000)
    ran = sum(each.ended_at - each.started_at for task in tasks for each in (*task.past, task))
    for records, tolerance in ((4000, 1e-6), (1000, 0.05)):
        monkeypatch.setattr(report_data, "RECORDS", records)
        survey = report_data.Survey([resolve(home, str(job.id))], 0)
        column_s = (survey.ended - survey.began) / report_data.COLUMNS
        assert sum(sum(lane.running.means()) for lane in survey.lanes) * column_s == pytest.approx(ran, rel=tolerance)
        assert ("from a sample" in report_page.render([resolve(home, str(job.id))], 0)) == (records < len(tasks))


def test_what_is_not_known_is_not_drawn(user):
    home = Home(user.home)
    history.write(home, "unmeasured", [history.ended(), history.ended()], resources=Resources())
    history.write(home, "half", [history.ended(peak_mib=900), history.ended()])
    history.write(home, "held", [Task(submitted_at=history.ended().submitted_at, state=State.QUEUED)])
    page = report(user, "unmeasured")
    assert "CPU time unknown" in text_of(page, "summary")
    assert "Peak memory no request unknown" in text_of(page, "usage")
    assert "--mem" not in page.text_content()
    assert "unknown for 1 task" in text_of(report(user, "half"), "usage")
    assert "no task has run to its end" in text_of(report(user, "held"), "usage")


def test_many_jobs_are_grouped_by_name(user):
    home, failure = Home(user.home), history.ended(Cause.EXIT)
    for number in range(40):
        history.write(home, "odd" + "x" * number, [failure if number == 3 else history.ended()])
    for number in range(100):
        history.say(history.write(home, f"fit-{number}", [failure]), 0, f"fatal: seed {number} diverged\n")
    page = report(user)
    assert "12 jobs earlier jobs" in text_of(page, "jobs")
    assert "100 jobs fit-*" in text_of(page, "jobs")
    assert "100 fatal: seed <n> diverged" in text_of(page, "failures")
    assert "orch retry 4 " in text_of(page, "failures")


def test_a_report_that_cannot_be_made_says_why_and_keeps_the_old_one(user):
    (user.cwd / "report.html").write_text("old")
    assert "there are no jobs" in user("report", code=1).stderr
    history.write(Home(user.home), "one", [history.ended()])
    assert "there is no job 7" in user("report", "7", code=1).stderr
    assert "nowhere/r.html" in user("report", "-o", "nowhere/r.html", code=1).stderr
    assert (user.cwd / "report.html").read_text() == "old"


@pytest.mark.needs("chromium")
@pytest.mark.parametrize("dark", [False, True], ids=["light, all jobs", "dark, one job"])
def test_chromium_draws_the_plots_and_shows_hostile_text_as_text(user, dark):
    home, nasty = Home(user.home), HOSTILE + "\x1b\u202e\udcff" + "W" * 300
    history.big_sweep(home, 2000)
    task = history.ended(Cause.EXIT, peak_mib=70, cpu_s=9.0, reason=HOSTILE, node=HOSTILE)
    job = history.write(home, nasty, [task] * 3, values=[nasty] * 3)
    history.say(job, 0, nasty)
    user("report", *[job.id] * dark)
    frames = in_chromium(user.cwd, dark=dark)
    assert len(frames) == 2
    for seen in frames:
        assert HOSTILE in seen["text"]
        assert seen["title"].startswith(HOSTILE[:40] if dark else "2 jobs")
        assert not {"img", "script", "a", "link", "iframe"} & set(seen["tags"])
        assert not [name for name in seen["attributes"] if name.startswith(("on", "src", "href"))]
        assert (seen["plots"], seen["outside"], seen["unpainted"]) == (5 if dark else 8, [], 0)
        assert seen["overflow"] <= 0
        ink, paper = (sum(map(int, re.findall(r"\d+", colour))) / 3 for colour in seen["colours"])
        assert (ink - paper if dark else paper - ink) > 180
    assert not re.search(r"url\(|@import|https?:", (user.cwd / "report.html").read_text())
