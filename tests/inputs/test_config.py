from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.core.errors import OrchError
from orchestrator.core.profile import Profile
from orchestrator.store import config
from tests.inputs.fuzzing import seeded, soup


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "SITE_CONFIG", str(tmp_path / "site.toml"))
    monkeypatch.setenv("ORCH_CONFIG", str(tmp_path / "user.toml"))
    monkeypatch.delenv("ORCH_BACKEND", raising=False)

    def read(text):
        (tmp_path / "user.toml").write_bytes(text.encode())
        return config.load_config()

    return read


@pytest.mark.parametrize(("start", "ending"), [("", "\n"), ("\ufeff", "\r\n"), ("\r", "\r")])
def test_the_users_file_goes_over_the_sites(load, tmp_path, start, ending):
    (tmp_path / "site.toml").write_text('[backends.c]\ntype = "Slurm"\nqueue = "site"\naccount = "a"\n')
    lines = ['default = "c"', "[backends.c]", 'queue = "mine"', 'grace = "2m"', 'prologue = "x"', 'slots = "4"']
    assert load(start + ending.join(lines)).profile() == Profile(
        name="c", type="slurm", queue="mine", account="a", grace=120, prologue=("x",), slots=4
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[backends.slurm]\nqeue = "x"', "Did you mean 'queue'"),
        ('[backends.c]\nqueue = "x"', "backends.c needs a type"),
        ('[backends.c]\ntpye = "slurm"', "Did you mean 'type'"),
        ("[backends.slurm]\ngrace = 90", "grace: .*no unit"),
        ("[backends.slurm]\nmax_queued = 0", "more than zero"),
        ("[daemon]\nmetrics_port = 70000", "port"),
        ("default = \u201cc\u201d", r"line 1.*u201c"),
        ('default = "a\\u0000"', "NUL"),
        pytest.param("default = " + "9" * 5000, "not valid TOML", id="digits"),
        pytest.param("default = " + "[" * 5000, "nested", id="arrays"),
        pytest.param("a." * 100_000 + "b = 1", "dotted parts", id="dots"),
        pytest.param("#" * (2**22 + 1), "limit of 4 MiB", id="large"),
    ],
)
def test_a_bad_config_is_named(load, text, message):
    with pytest.raises(OrchError, match=message):
        load(text)


def test_an_unknown_back_end_is_traced_to_whatever_named_it(load, monkeypatch):
    loaded = load('default = "Slurm"')
    with pytest.raises(OrchError, match=r"'Slurm', which the config names as its default\. Did you mean 'slurm'"):
        loaded.profile()
    monkeypatch.setenv("ORCH_BACKEND", "old")
    with pytest.raises(OrchError, match="'old', which ORCH_BACKEND names"):
        loaded.profile()
    with pytest.raises(OrchError, match=r"'typed'\. "):
        loaded.profile("typed")


TABLES = {"": config.Config, "[daemon]": config.DaemonSettings, "[[hooks]]": config.Hook, "[backends.slurm]": Profile}
KEYS = [f"{table}\n{key}" for table, kind in TABLES.items() for key in kind.__struct_fields__]
VALUES = ["0", "-1", "nan", "true", '""', '"1s"', '"~x"', "[]", '["a"]', "[[1]]", "[{}]", "{}", "{a = 1}", "2020-01-01"]


@pytest.mark.parametrize("value", VALUES)
def test_any_key_with_any_value_loads_or_names_the_file(load, value):
    for key in KEYS:
        try:
            load(f"{key} = {value}")
        except OrchError as error:
            assert "user.toml: " in str(error)


@seeded
@given(st.lists(soup("[", "]", "backends", "hooks", ".", "a", " = ", '"', "{", "}", "1", "\xa0", "\\"), max_size=3))
def test_any_text_loads_or_is_refused(load, lines):
    with suppress(OrchError):
        assert load("\n".join(lines)).default == "local"
