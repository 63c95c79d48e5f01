import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.client.intake import Intake
from orchestrator.client.options import JOB, RECIPE_KEYS
from orchestrator.core.errors import OrchError, UsageError
from orchestrator.inputs import job_list
from orchestrator.store.config import Config
from orchestrator.store.home import Home
from tests.inputs.fuzzing import seeded, soup

A, B = '{"command": ["gzip", "Müller"]}', '{"shell": "true", "cpus": 2}'


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "jobs").write_bytes(text.encode())
        return [options for _, options in job_list.read_job_list(str(tmp_path / "jobs"))]

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n{B}",
        f"\ufeff{A}\r\n\r\n{B}\r\n",
        f"  {A} \r{B}\r",
        f"# made by a script\n{A},\n// the last\n{B} # no line end",
        f"[{A}, {B}]",
        "\n".join(json.dumps(json.loads(job), indent=2) for job in (A, B)),
    ],
)
def test_a_list_reads_the_same_however_it_is_saved(read, text):
    assert read(text) == [json.loads(A), json.loads(B)]


def test_numbers_stay_as_typed(read):
    assert read('{"command": ["x", 1.10, 1e3, 7]}') == [{"command": ["x", "1.10", "1e3", 7]}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no job"),
        ("# nothing\n[]", "holds no job"),
        (f'{A}\n\n{{"shell": \u201cx\u201d}}', r"line 3, column 11: not JSON .*u201c"),
        (f"{A[:-1]}\n{B}", "line 2, column 1, in the job that begins on line 1"),
        (f"{A}\n{B[:-4]}", "line 2.* at the end of the line"),
        (f'# c\n{A}\n{{"after": 1, "after": 2}}', "line 3: the key 'after' is given twice"),
        (f'{A}\n[{B}, "gzip"]', "line 2, item 2: a job is an object"),
        pytest.param("[" * 100_000, "nested too deeply", id="nesting"),
        pytest.param("9" * 100_000, "too long a number", id="digits"),
        pytest.param("{bad}\n" * (job_list.MAX_JOBS + 1), "limit of 1,000,000 jobs", id="jobs"),
        pytest.param("[" * (job_list.MAX_BRACKETS + 1), "limit of 20,000,000 brackets", id="brackets"),
    ],
)
def test_a_bad_list_is_named(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_the_limit_counts_the_jobs_of_arrays_too(read, monkeypatch):
    monkeypatch.setattr(job_list, "MAX_JOBS", 3)
    assert len(read(f"{A}\n[{A}, {B}]")) == 3
    with pytest.raises(UsageError, match="limit of 3 jobs"):
        read(f"{A}\n[{A}, {B}, {B}]")


@seeded
@given(soup(A, "{", "}", "[", "]", '"', '"a"', ":", ",", "\n", "#", "//", "1", "1e999", "NaN", "\\", "\xa0", "null"))
def test_any_text_gives_objects_or_is_refused(read, text):
    with suppress(UsageError):
        assert {type(options) for options in read(text)} == {dict}


TEXT = soup("a", "#", "//", ",", "\n", "\r", "{", "]", '"', "\\", "\u2028", "\ufeff", "ü", most=4)


@seeded
@given(st.lists(st.dictionaries(TEXT, TEXT, max_size=2), min_size=1, max_size=3), st.sampled_from([None, 1]))
def test_what_is_written_is_read(read, jobs, indent):
    assert read("\n".join(json.dumps(job, indent=indent, ensure_ascii=False) for job in jobs)) == jobs


VALUES = [0, -1, 10**30, "1.5", True, "", " ", "x", "\0", "\ud800", "a=b", "{x", [], [[]], [None], [{}], {}, {"a": {}}]


@pytest.mark.parametrize("value", VALUES, ids=ascii)
def test_any_option_with_any_value_makes_a_job_or_is_refused(read, tmp_path, value):
    intake = Intake(Home(tmp_path / "home"), Config())
    for key in ("command", *JOB, *sorted(RECIPE_KEYS)):
        with suppress(OrchError):
            assert intake.draft(*read(json.dumps({"command": ["true"], key: value}))).job.command
