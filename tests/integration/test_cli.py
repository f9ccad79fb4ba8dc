"""Help, suggestions, completion and the pages that come from the command table."""

import functools
import os
import re
import shlex
import subprocess

import pytest
from cluster import ROOT, clean_environment


@pytest.fixture(scope="module")
def run(kvyard):
    @functools.cache
    def call(*words, **variables):
        env = clean_environment() | variables
        return subprocess.run([kvyard, *words], env=env, capture_output=True, text=True)

    return call


@pytest.fixture(scope="module")
def commands(run):
    names = re.findall(r"^  (\w+(?: [a-z-]+)*) +[A-Z]", run("--help").stdout, re.M)
    assert len(names) == run("--help").stdout.count("\n  ") > 25
    return names


def options_of(run, command):
    return re.findall(r"^  (--[\w-]+)", run(*command.split(), "--help").stdout, re.M)


def test_every_command_has_examples_that_it_can_parse(run, commands):
    for command in commands:
        examples = re.search(r"\nExamples?:\n(.+)", run(*command.split(), "--help").stdout, re.S)
        for example in examples[1].splitlines():
            words = shlex.split(re.split(r" [|>] ", example)[0])
            assert example.startswith(f"  kvyard {command}")
            # Options are read in order, so a wrong one stops it before --help.
            done = run(*words[1:], "--help")
            assert done.returncode == 0, done.stderr


def test_help_is_asked_for_in_the_usual_ways(run):
    wanted = run("model", "add", "--help").stdout
    assert run("help", "model", "add").stdout == run("model", "add", "-h").stdout == wanted
    group = run("tenant", "--help").stdout
    assert "tenant rotate" in group and "model add" not in group
    assert (run("tenant").returncode, run("tenant").stderr) == (2, group)
    keys = run("tenant", "key", "--help").stdout
    assert "tenant key add" in keys and "tenant rotate" not in keys


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("modle add x y", "did you mean `kvyard model add`?"),
        ("model list", "did you mean `kvyard model ls`?"),
        ("tenant key list", "did you mean `kvyard tenant key ls`?"),
        ("tenant keys", "tenant key ls"),
        ("nodes", "did you mean `kvyard node ls`?"),
        ("wroker --join x", "did you mean `kvyard worker`?"),
        ("UP", "did you mean `kvyard up`?"),
        ("tenant frobnicate", "tenant purge"),
        ("x" * 5000, "model add"),
        ("up --ram_budget 1GiB", "unknown option --ram_budget; did you mean --ram-budget?"),
        ("node ls --admn-key=secret", "unknown option --admn-key; did you mean --admin-key?"),
        ("node ls --json=1", "--json takes no value"),
        ("model add m p --tenant a --tenant b", "--tenant is given twice, and takes one value"),
        ("tenant set t --selector a=b --selector c=d", "--selector is given twice"),
        ("model unload m --node a --node b", "--node is given twice"),
        ("model set m --load-timeout 45mins", "not a duration like"),
    ],
    ids=lambda text: text[:20],
)
def test_a_slip_gets_advice(run, typed, advice):
    done = run(*typed.split())
    assert done.returncode == 2 and advice in done.stderr and not done.stdout


def test_a_repeated_setting_takes_the_last_value_and_says_so(run):
    same = run("budget", "--size", "1G", "--size", "1G")
    assert (same.returncode, same.stderr) == (0, "")
    done = run("budget", "--size", "1G", "--model-load-timeout=1m", "--model-load-timeout=7m")
    assert done.stdout.startswith("7m") and "--model-load-timeout is given twice" in done.stderr


def test_an_unknown_variable_gets_a_warning_without_its_value(run):
    known = {"KVYARD_WORKERS": "1", "KVYARD_BLOCKS_URL": "x", "KVYARD_RAM_BUDGET": "1G"}
    assert run("budget", "--size", "1G", **known).stderr == ""
    done = run("budget", "--size", "1G", KVYARD_ADMINKEY="secret", KVYARD_COLOUR="red")
    assert done.returncode == 0 and done.stdout.startswith("5m20s")
    assert done.stderr.splitlines() == [
        "kvyard: warning: KVYARD_ADMINKEY is not a setting, and is ignored; "
        "did you mean KVYARD_ADMIN_KEY?",
        "kvyard: warning: KVYARD_COLOUR is not a setting, and is ignored",
    ]


def test_no_variable_that_the_product_names_gets_that_warning(run):
    files = [*ROOT.glob("docs/*.md"), *ROOT.glob("python/**/*.py"), *ROOT.glob("deploy/**/*")]
    text = "".join(path.read_text(errors="replace") for path in files if path.is_file())
    names = set(re.findall(r"\bKVYARD_(?!TEST_)[A-Z_]*[A-Z]\b", text))
    assert "KVYARD_CONNECTOR" in names
    assert run("budget", "--size", "1G", **dict.fromkeys(names, "")).stderr == ""


# zsh completes only at a terminal, so its function runs here with compadd replaced.
COMPLETERS = {
    "bash": """. ./script; read -ra COMP_WORDS <<<"${LINE}_"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        COMP_WORDS[-1]=${COMP_WORDS[-1]%_}; _kvyard; printf '%s\\n' "${COMPREPLY[@]}" """,
    "zsh": """compdef() {}; compadd() { shift; print -l -- ${(M)@:#$PREFIX*}; }; . ./script
        words=("${(@s: :)LINE}"); CURRENT=$#words; PREFIX=$words[-1]; _kvyard""",
    "fish": "source ./script; complete -C $LINE | cut -f1",
}


@pytest.mark.parametrize("shell", COMPLETERS)
def test_a_shell_completes_commands_and_options(run, commands, shell, tmp_path):
    (tmp_path / "script").write_text(run("completion", shell).stdout)

    def complete(line):
        env = {"LINE": line, "PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        command = [shell, "-c", COMPLETERS[shell]]
        return set(subprocess.check_output(command, env=env, cwd=tmp_path, text=True).split())

    assert complete("kvyard ") >= {command.split()[0] for command in commands}
    assert complete("kvyard ten") == {"tenant"}
    assert complete("kvyard node ") == {c.split()[1] for c in commands if c.startswith("node ")}
    assert complete("kvyard tenant k") == {"key"}
    assert complete("kvyard tenant key ") == {"add", "ls", "set", "rm"}
    assert complete("kvyard model add m --") == set(options_of(run, "model add"))
    assert complete("kvyard up --dir d --ram-b") == {"--ram-budget"}


def test_the_man_page_is_valid_and_complete(run, commands):
    page = run("manual", "man").stdout
    command = ["mandoc", "-T", "lint", "-W", "warning"]
    faults = subprocess.run(command, input=page, capture_output=True, text=True).stdout
    assert [line for line in faults.splitlines() if "missing date" not in line] == []
    shown = re.sub(".\b", "", subprocess.check_output(["mandoc"], input=page, text=True))
    for command in commands:
        assert f"kvyard {command}" in shown
        assert not set(options_of(run, command)) - set(re.findall(r"--[\w-]+", shown))


def test_the_settings_reference_is_current(run):
    saved = (ROOT / "docs/settings.md").read_text()
    assert saved == run("manual", "settings").stdout, "run `make docs`"
