import os
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.core.errors import UsageError
from orchestrator.core.placeholders import as_shell, as_word, check, fill, mentioned
from tests.inputs.fuzzing import seeded, soup

NAMES = ["index", "sample", "r1", "read length"]
AWKWARD = "a  * 'b' \"c\" $(touch ran) `touch ran` x[$(touch ran)] \\ & {v}\nEOF\nz"


def run(shell, script, value, cwd):
    env = {"PATH": os.environ["PATH"], "V": value}
    return subprocess.run([shell, "-c", script], env=env, cwd=cwd, capture_output=True, stdin=subprocess.DEVNULL)


def bash(text, value, cwd):
    result = run("bash", as_shell(text, {"v": "V"}), value, cwd)
    assert not (cwd / "ran").exists()
    return result


def test_mentioned_folds_case_and_skips_the_shells_braces():
    assert mentioned(["{Sample} ${HOME} {{r1}}", "{Read Length}/{a-b}"]) == {"sample", "read length", "a-b"}


@pytest.mark.parametrize(
    "text",
    [
        "awk '{print}'", "awk '{ print $1 }'", "find -exec {} +", '{"a": {"b": 1}}', "${sampel}", "{a,b}", "{1..3}",
        "{a..z}", "x{3}", "{{sampel}}", "{{.Sample}}",
    ],
)  # fmt: skip
@pytest.mark.parametrize("others", [[], ["{sample}"]])
def test_other_braces_pass(text, others):
    check([text, *others], NAMES)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("smaple", "sample"), ("idx", "index"), ("r2", "r1"), ("read_length", "read length"), (" sample ", "sample")],
)
def test_a_near_miss_is_named(typed, meant):
    with pytest.raises(UsageError, match=f"Did you mean {{{meant}}}"):
        check(["{r1}", f"{{{typed}}}"], NAMES)


def test_an_unknown_name_is_refused_only_when_no_column_is_used():
    check(["{file}", "{item}"], ["index", "item"])
    check(["{file}"], ["index"])
    with pytest.raises(UsageError, match=r"\{file\}.*\{item\}"):
        check(["{file}", "{index}"], ["index", "item"])


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("{SAMPLE}.{index}", "{index}.7"),
        ("{{sample}} {{smaple}}", "{sample} {smaple}"),
        ("{{other}} {{ sample }} ${sample} {}", "{{other}} {{ sample }} ${sample} {}"),
        ('{"a":{"n":{index}}}', '{"a":{"n":7}}'),
    ],
)
def test_fill(text, filled):
    assert fill(text, {"sample": "{index}", "index": "7"}) == filled


@seeded
@given(
    text=soup("{v}", "{V}", "{{v}}", "{", "}", "$", "'", '"', "\\", " ", "\n", "a=", "*", "`", "~", "é"),
    value=st.sampled_from(["", AWKWARD]),
)
def test_a_word_is_one_argument_equal_to_the_filled_text(tmp_path, text, value):
    result = run("sh", f"printf '<%s>' {as_word(text, {'v': 'V'})}", value, tmp_path)
    assert result.stdout.decode() == f"<{fill(text, {'v': value})}>"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("p {v}", "<@>"),
        ("p x{v}y \"x{v}y\" 'x{v}y' $'\\'{v}\\t'", "<x@y><x@y><x@y><'@\t>"),
        ("p \"it's {v}\" 'say \"{v}'", "<it's @><say \"@>"),
        ("p \\{v} \"\\{v}\" '\\{v}' \\'{v}", "<@><\\@><\\@><'@>"),
        ("p \"$(p {v} '{v}' \"{v}\") {v}\"", "<<@><@><@> @>"),
        ("p \"`p {v} \\\"{v}\\\" '{v}'`\"", "<<@><@><@>>"),
        ("p \"$( (p {v}); case a in a) p {v};; (b) :;; esac; p {v}) {v}\"", "<<@><@><@> @>"),
        ("p ${u:-{v}} \"${u:-{v}}\" \"${u:-'{v}'}\" ${u:-'{v}'}", "<@><@><'@'><@>"),
        ("x={v}.gz; p \"${x#{v}}\" \"${x/.gz/{v}}\" ${#} {v}", "<.gz><@@><0><@>"),
        ("# it's {v}\np {v} a#'{v}'", "<@><a#@>"),
        ("cat <<EOF\n'{v}' \"{v}\" $(p {v}) ${u:-{v}}\nEOF\np {v}", "'@' \"@\" <@> @\n<@>"),
        ("cat <<'EOF' | cat\n$HOME `x` \\{v} \\\nORCH_END_\nEOF\np {v}", "$HOME `x` \\@ \\\nORCH_END_\n<@>"),
        ("cat <<-\\A; cat <<\"B C\"\n\t{v}'\n\tA\n${v}{v}\nB C\n", "@'\n${v}@\n"),
        ("cat <<'EOF'\nit's\nEOF\np {v}", "it's\n<@>"),
        ("p \"$(cat <<'EOF'\n{v} $x\nEOF\n)\"", "<@ $x>"),
        ("cat <<<{v}; cat <(p {v})", "@\n<@>"),
        ("p $((1<<2))\np {v}", "<4><@>"),
        ("[[ {v} == {v} && -n {v} ]] && p {v}", "<@>"),
        ("p $(( $(p {v} | wc -l) + 1 )); [[ $(p {v} | grep -c -e {v}) -gt 0 ]] && p {v}", "<3><@>"),
        ("declare -A m; m[{v}]=1; p ${m[{v}]}", "<1>"),
        ("declare -A m=([{v}]={v}); p \"${!m[@]}\" ${m[{v}]:+set} [{v}]=x", "<@><set><[@]=x>"),
        ("a=({v} {v}); for x in \"${a[@]}\"; do p \"$x\"; done", "<@><@>"),
    ],
)  # fmt: skip
def test_shell_text_gets_the_exact_value_in_every_context(tmp_path, text, expected):
    result = bash("p() { printf '<%s>' \"$@\"; }; " + text, AWKWARD, tmp_path)
    assert (result.stdout.decode(), result.stderr) == (expected.replace("@", AWKWARD), b"")


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("echo $(({v} + 1))", "010", "11"),
        ('echo "$(( (2 - {v}) * 2 ))"', "-08", "20"),
        ("echo $((10#{v})) $(({v}0))", "12", "12 120"),
        ('echo $[{v}*2] $(("{v}"))', "4", "8 4"),
        ("for ((i = 0; i < {v}; i++)); do printf x; done", "3", "xxx"),
        ("s=abcd; echo ${s:{v}:1}", "2", "c"),
        ("a=(x y); echo ${a[{v}]}", "1", "y"),
        ("a[{v}]=x; echo ${!a[@]}", "5", "5"),
        ("a=([{v}]=x); echo ${!a[@]}", "5", "5"),
        ("declare -a a+=(x [1+{v}]=y); echo ${!a[@]}", "010", "0 11"),
        ("[[ {v} -gt 2 ]] && echo yes", "3", "yes"),
        ('[[ ( 2 -lt "{v}" ) ]] && echo yes', "3", "yes"),
        ("let x={v}+1; echo $x", "3", "4"),
        ("declare -i x={v}; echo $x", "3", "3"),
        ("cat <<EOF\n$(({v}))\nEOF", "3", "3"),
    ],
)
def test_arithmetic_takes_whole_numbers_only(tmp_path, text, value, expected):
    assert bash(text, value, tmp_path).stdout.decode().strip() == expected
    refused = bash(text, "x[$(touch ran)]", tmp_path)
    assert (refused.returncode, refused.stdout) == (2, b"")
    assert b"{v} is used in arithmetic" in refused.stderr


def words(inner):
    quoted = st.one_of(soup("{v}", "a", " ", "'", '\\"', ")", most=3), inner.map("$(printf %s {})".format))
    return st.lists(quoted.map('"{}"'.format) | inner, min_size=1, max_size=3).map("".join)


@seeded
@given(word=st.recursive(st.sampled_from(["{v}", "'{v}\"'", "\\'", "$'{v}\\''", "${u:-{v}}"]), words, max_leaves=6))
def test_nested_quoting_treats_any_value_like_a_plain_one(tmp_path, word):
    plain = run("bash", f"printf '<%s>' {word.replace('{v}', 'PLAIN')}", "", tmp_path).stdout.decode()
    assert "<" in plain
    assert bash(f"printf '<%s>' {word}", AWKWARD, tmp_path).stdout.decode() == plain.replace("PLAIN", AWKWARD)


@seeded
@given(soup("{v}", "$(", "((", ")", "${", "a[", "]=", "}", "<<", "E", "\n", "'", '"', "`", "\\", "#", "[[ ", ":"))
def test_broken_shell_text_leaves_no_marks(text):
    with suppress(UsageError):
        assert "\0" not in as_shell(text, {"v": "V"})


def test_deep_nesting_is_refused():
    with pytest.raises(UsageError, match="nested"):
        as_shell('"$(' * 1000 + "{v}", {"v": "V"})
