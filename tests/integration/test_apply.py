"""`export`, `apply` and `model show`, and what `model add` says it did."""

import json
import re
import subprocess

import pytest
import yaml
from cluster import wait_for
from mock_hub import MockHub
from rig import COMMAND, ENGINE, free_ports, refusal

SECRETS = {"TOKEN": "token-1f3a", "EDGE": "edge-77c1", "KEY": "key-90be", "USER": "me:pass-5d2e"}
FAR, FARTHER = (f"127.0.0.1:{port}" for port in free_ports(2))  # which nothing calls
TEMPLATE = "  {{ 'é' }}\n\t{% if x %}: #\n{% endif %} \n\n"
# Flags that act, or that another flag's key stands for.
NOT_EXPORTED = {"replace", "all-models", "chat-template-file"}


def apply(cluster, text, *flags, check=True, **variables):
    data = text if isinstance(text, bytes) else text.encode()
    command = [cluster.program, "apply", "-f", "-", *flags]
    env = cluster.environment() | variables
    done = subprocess.run(command, input=data, env=env, capture_output=True, timeout=120)
    assert done.returncode == (0 if check else 1), done.stderr.decode()
    assert b"Sanitizer" not in done.stderr
    return (done.stdout if check else done.stderr).decode()


def changes(cluster, text, *flags, **variables):
    report = json.loads(apply(cluster, text, "--json", *flags, **variables))
    return {f"{each['action']} {each['name']}": each for each in report["changes"]}


def file_of(**sections):
    return yaml.safe_dump({"version": 1} | sections, sort_keys=False)


def export(cluster):
    return cluster.run("export").stdout


def admin(cluster, route, body):
    with cluster.post(f"/admin/v1/{route}", body, cluster.exports["KVYARD_ADMIN_KEY"]) as reply:
        return json.loads(reply.readlines()[-1])["result"]


def flags_of(cluster, *command):
    return set(re.findall(r"^  --([\w-]+)", cluster.run(*command, "--help").stdout, re.M))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")
    for name in ("m.bin", "other.bin", "lora:2", "lora b", "extra", "projector"):
        (directory / name).write_text(name)
    (directory / "template").write_text(TEMPLATE)
    return directory


@pytest.fixture(scope="module")
def hub():
    with MockHub() as mock:
        yield mock


@pytest.fixture(scope="module")
def shared(up_for_module, tmp_path_factory, hub):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in hub.environment().items():
            patch.setenv(name, value)
        patch.setenv("GATES", str(tmp_path_factory.mktemp("gates")))
        cluster = up_for_module(workers=1, engine=ENGINE, engine_env="GATES")
    cluster.run("node", "set", "w1", "--label", "region=eu,zone=1")
    return cluster


@pytest.fixture
def cluster(shared):
    yield shared
    empty(shared)


def empty(cluster):
    apply(cluster, file_of(tenants=[{"name": "default"}], models=[]), "--prune")


def use_every_flag(cluster, files):
    def add(kind, name, *words, **flags):
        given = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
        cluster.run(kind, "add", name, *words, *given)

    add("tenant", "no", "--model=1e3", "--model=Größe: #1", max_bytes=1_000_000_001, max_pins=1,
        max_writers=2, max_requests=3, requests_per_minute=4, tokens_per_minute=5, weight=6,
        selector="region=eu,zone=1")  # fmt: skip
    add("model", "1e3", files / "m.bin", "--allow-media-urls", f"--adapter={files}/lora b",
        "--alias=null", "--alias=010", "--engine-arg=--reasoning-budget=0",
        adapter=f"{files}/lora:2:0.1", companion=files / "extra", mmproj=files / "projector",
        context=512, threads=2, gpu_layers=0, chat_template_file=files / "template",
        cache_type="Q8_0", sampling='{"temperature": 0.7, "stop": ["\\n"]}', slots=2,
        memory="1.5GiB", gpus=1, stall_timeout=0, load_timeout="1h0.001s", idle_timeout="90s",
        selector="region=eu", min_replicas=1, max_replicas=2, max_unavailable=0)  # fmt: skip
    add("model", "Größe: #1", files / "m.bin", exec=f"{COMMAND} --say \"it's '' | \\\\\"",
        exec_on=f"zone=2:{COMMAND} ''", env=f"TOKEN={SECRETS['TOKEN']}", engine_kind="generic",
        env_on=f"Zone=1:EDGE={SECRETS['EDGE']}", install="sh -c 'true && true'", stop="true",
        install_timeout="1m", ready="/v1/models", allow_path="/v1/videos", tenant="NO")  # fmt: skip
    add("model", "far", "--stateless", url=f"http://{FAR}/v1", url_key=SECRETS["KEY"])
    add("model", "hub", "org/name", "--honours-cache-salt", "--prefill-only", exec=COMMAND,
        prefill_selector="Site=DC", selector="site=edge", min_replicas="ALL")  # fmt: skip
    add("model", "login", url=f"http://{SECRETS['USER']}@{FAR}")


def test_an_export_has_every_flag_and_no_secret_and_gives_the_same_cluster(cluster, files):
    use_every_flag(cluster, files)
    text = export(cluster)
    exported = yaml.safe_load(text)
    assert exported == cluster.report("export")  # so other tools misread nothing
    common = flags_of(cluster, "tenant", "ls") - {"url"}
    for kind in ("tenant", "model"):
        keys = {key for entry in exported[f"{kind}s"] for key in entry} - {"name", "path"}
        assert keys | {"url"} == flags_of(cluster, kind, "add") - common - NOT_EXPORTED, (
            "give each new flag a value in use_every_flag(), and a field in definition_json.c"
        )
    for model in exported["models"]:
        assert yaml.safe_load(cluster.run("model", "show", model["name"]).stdout) == model
    assert exported["models"][0]["adapter"] == [f"{files}/lora b", f"{files}/lora:2:0.1"]
    assert exported["tenants"][1]["max-bytes"] == "1000000001B"
    assert not re.search("|".join([*SECRETS.values(), "kvy-", "[0-9a-f]{32}"]), text)

    logged = cluster.log().count("admin call")
    assert apply(cluster, text, "--prune") == "No changes: kept 7.\n"
    respelled = text.replace("- name", "- replace: true\n  name").replace(
        "- replace: true\n  name", "- all-models: false\n  name", 2
    )
    assert changes(cluster, respelled) == {}  # which the frontend has to work out
    assert cluster.log().count("admin call") == logged

    # Only the same stored model, secrets included, is kept by the same commands.
    empty(cluster)
    assert "TOKEN=<hidden>: the cluster has no value" in apply(
        cluster, file_of(models=[m for m in exported["models"] if "env" in m]), check=False
    )
    filled = re.sub(r"(\w+)=<hidden>", r"\1=${\1}", text).replace("'<hidden>'", "${KEY}")
    filled = filled.replace("<hidden>@", SECRETS["USER"] + "@")
    assert "${KEY}: that variable is not set" in apply(cluster, filled, check=False, TOKEN="x")
    output = apply(cluster, filled, **SECRETS)
    assert len(re.findall("kvy-", output)) == 1 and not re.search(
        "|".join(SECRETS.values()), output
    )
    assert export(cluster) == text
    assert changes(cluster, filled, **SECRETS) == {}
    for model in exported["models"]:
        again = admin(cluster, "models/add", cluster.report("model", "show", model["name"]))
        assert again["outcome"] == "kept"
    key = re.search(r"kvy-\S+", output)[0]
    with cluster.post("/v1/completions", {"model": "Größe: #1"}, key) as reply:
        seen = json.load(reply)
    assert seen["argv"][-1] == "it's '' | \\"
    assert [seen["environment"][name] for name in ("TOKEN", "EDGE")] == [*SECRETS.values()][:2]


def test_a_dry_run_shows_what_apply_then_does_and_a_missing_key_is_its_default(cluster, files):
    def ask(key):
        with cluster.post("/v1/completions", {"model": "m"}, key) as reply:
            return json.load(reply)

    model = {"name": "m", "path": f"{files}/m.bin", "exec": COMMAND, "tenant": "acme"}
    first = file_of(
        tenants=[{"name": "acme", "model": "m", "weight": 3}, {"name": "old"}],
        models=[model | {"env": {"A": "one"}, "idle-timeout": "1 hour", "alias": "chat"}],
    )
    assert "api_key" not in changes(cluster, first, "--dry-run")["create acme"]
    key = changes(cluster, first)["create acme"]["api_key"]
    pid = ask(key)["pid"]

    model["env"] = "A=<hidden>"
    second = file_of(tenants=[{"name": "ACME", "max-bytes": "1 gb"}], models=[model])
    before = export(cluster)
    shown = apply(cluster, second, "--dry-run", "--prune").splitlines()
    assert export(cluster) == before
    assert shown == [
        "~ tenant ACME",
        "    max-bytes: (default) -> 1000000000B",
        "    weight: 3 -> (default)",
        '    model: ["m"] -> (default)',
        "~ model m",
        '    alias: ["chat"] -> (default)',
        "    idle-timeout: 1h -> (default)",
        "- tenant old",
        "Dry run: would create 0, change 2, remove 1 and keep 1.",
    ]
    assert apply(cluster, second, "--prune").splitlines()[:-1] == shown[:-1]
    assert changes(cluster, second, "--prune") == {}
    assert ask(key)["pid"] == pid

    assert list(changes(cluster, file_of(models=[model | {"slots": 2}]), "--prune")) == ["change m"]
    assert ask(key)["environment"]["A"] == "one"
    rotated = changes(cluster, file_of(models=[model | {"slots": 2, "env": "A=two"}]))
    assert rotated["change m"]["options"] == {"env": {"from": ["A=<hidden>"], "to": ["A=<new>"]}}
    assert ask(key)["environment"]["A"] == "two"


def test_names_pass_between_models_and_paths_start_at_the_file(cluster, files):
    def applied(*models):
        (files / "cluster.yaml").write_text(file_of(models=list(models)))
        cluster.run("apply", "--file", files / "cluster.yaml", "--prune")
        return {m["name"]: (m["path"], m["aliases"]) for m in cluster.report("model", "ls")}

    a, b = {"name": "a", "path": "m.bin"}, {"name": "b", "path": "./m.bin"}
    here = f"{files}/m.bin"
    applied(a | {"alias": "x"}, b | {"alias": "y"})
    assert applied(a | {"alias": "y"}, b | {"alias": "x"}) == {
        "a": (here, ["y"]),
        "b": (here, ["x"]),
    }
    renamed = a | {"path": "other.bin", "alias": ["b", "x"]}
    assert applied(renamed) == {"a": (f"{files}/other.bin", ["b", "x"])}


def test_a_download_is_checked_without_fetching_and_exported_at_its_commit(cluster, hub):
    commit = hub.publish(
        "org/m", {"m-Q8_0.gguf": b"q8", "m-Q4_K_M.gguf": b"q4", "mmproj.gguf": b"p"}
    )
    model = {"name": "m", "path": "hf://org/m:Q8_0", "exec": COMMAND}
    assert list(changes(cluster, file_of(models=[model]), "--dry-run")) == ["create m"]
    assert hub.sent == 0
    apply(cluster, file_of(models=[model]))
    assert changes(cluster, file_of(models=[model])) == {}
    text = export(cluster)
    assert f"path: hf://org/m@{commit}:Q8_0\n" in text and "companion" not in text
    revision = cluster.report("model", "ls")[0]["revision"]
    again = cluster.report("model", "add", "m", model["path"], "--exec", COMMAND)
    assert again["outcome"] == "kept"
    empty(cluster)
    apply(cluster, text)
    assert (export(cluster), cluster.report("model", "ls")[0]["revision"]) == (text, revision)


def test_a_failed_update_stops_apply_with_the_keys_shown_and_is_tried_again(
    cluster, files, tmp_path
):
    model = {"name": "m", "path": f"{files}/m.bin", "exec": COMMAND}
    apply(cluster, file_of(models=[model, model | {"name": "old"}]))
    cluster.run("model", "load", "m")
    (tmp_path / "broken").touch()
    text = file_of(tenants=[{"name": "t"}], models=[model | {"env": f"GATES={tmp_path}"}])
    (tmp_path / "file").write_text(text)
    done = cluster.run("apply", "-f", tmp_path / "file", "--prune", "--json", check=False)
    assert done.returncode == 1 and "stopped after 1 of its changes" in done.stderr
    assert json.loads(done.stdout)["changes"][0]["api_key"].startswith("kvy-")
    (tmp_path / "broken").unlink()
    assert list(changes(cluster, text, "--prune")) == ["change m", "remove old"]
    wait_for(lambda: "update" not in cluster.report("model", "ls")[0], "the update")


def test_model_add_says_what_it_did_and_names_what_it_reset(cluster, tmp_path):
    def add(*flags):
        return cluster.run("model", "add", "m", tmp_path / "m", *flags).stdout.splitlines()

    (tmp_path / "m").write_text("1")
    cluster.run("tenant", "add", "acme")
    flags = ["--exec", COMMAND, "--env=A=secret", "--tenant=acme", "--slots=2", "--memory=1"]
    assert add(*flags, "--max-replicas=2")[0].startswith("Model m was created: 1 B")
    assert [line[:16] for line in add(*flags)] == ["Model m was kept"]
    (tmp_path / "m").write_text("22")
    assert [line[:19] for line in add(*flags)] == ["Model m was changed"]
    assert add("--exec", COMMAND, "--slots=3")[1:] == [
        'Reset --env, which was ["A=<hidden>"].',
        "Reset --tenant, which was acme.",
        "Reset --memory, which was 1B.",
    ]
    assert cluster.report("model", "show", "m")["max_replicas"] == 2


def test_the_check_routes_judge_as_add_does_and_change_nothing(cluster, files):
    cluster.run("model", "add", "m", files / "m.bin", "--alias=x")
    before = export(cluster)
    model = {"name": "n", "path": f"{files}/m.bin", "selector": "A = B"}
    assert admin(cluster, "models/check", model) == model | {"selector": "a=b"}
    assert admin(cluster, "tenants/check", {"name": "t", "weight": 1}) == {"name": "t"}
    taken = refusal(admin, cluster, "models/check", model | {"aliases": ["x"]})
    assert taken[0] == 400 and "already a name of model m" in taken[1]["message"]
    assert export(cluster) == before


CLEAN = """version: 1
tenants:
- name: 'no'
  max-bytes: 1GiB
  selector: region=eu,zone=1
models:
- name: '1e3'
  path: m.bin
  chat-template: |-
    {{ é }}
    {{ b }}
  sampling: '{"ignore_eos":true,"stop":["1"],"top_p":0.5}'
  allow-media-urls: true
  slots: 2
  alias:
  - a
"""
SAMPLING = "{top_p: 5e-1, stop: [1], ignore_eos: True}"
SPELLINGS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "no final newline": CLEAN.strip(),
    "markers and comments": f"# a\n%YAML 1.1\n---\n{CLEAN}\n# b\n...\n---\n",
    "unquoted": CLEAN.replace("'no'", "no").replace("'1e3'", "1e3"),
    "quoted": CLEAN.replace(": 2", ': " 2 "')
    .replace(": 1\n", ": '1'\n")
    .replace("1GiB", "'1 gib'"),
    "switch": CLEAN.replace(": true", ": Yes"),
    "json": json.dumps(yaml.safe_load(CLEAN), indent="\t"),
    "sorted": yaml.safe_dump(yaml.safe_load(CLEAN)),
    "one item": CLEAN.replace("\n  - a", " a"),
    "selector list": CLEAN.replace("region=eu,zone=1", "[Region=EU, zone=1]"),
    "selector mapping": CLEAN.replace("region=eu,zone=1", "{region: eu, zone: 1}"),
    "sampling mapping": re.sub("'{.*", SAMPLING, CLEAN),
    "merge": "x-a: &a {slots: 2, name: z}\n" + CLEAN.replace("slots: 2", "<<: [*a, {slots: 3}]"),
}


def test_each_spelling_of_a_file_gives_the_same_cluster(cluster, files):
    apply(cluster, CLEAN.replace("m.bin", f"{files}/m.bin"))
    for name, text in SPELLINGS.items():
        (files / "spelled.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        report = cluster.report("apply", "-f", files / "spelled.yaml", "--prune")
        assert report["changes"] == [], name


BOMB = "x-0: &a0 [a, a, a, a, a, a, a, a]\n" + "".join(
    f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 8)}]\n" for n in range(1, 12)
)
TOP = "version: 1\ntenants:\n- name: first\n"
MODEL = TOP + "models:\n- name: new\n  path: FILE\n"
FAULTS = [
    ("", 1, "the file is empty"),
    ("# nothing\n---\n", 1, "the file is empty"),
    ("- name: a", 1, "must be a mapping"),
    ("tenants: []", 1, "needs 'version: 1'"),
    ("nodes: []\nversion: 2", 2, "reads 'version: 1' only"),
    (TOP + "model: []", 4, "did you mean 'models'?"),
    (TOP + "models:", 4, "[] is an empty one"),
    (TOP + "tenants: []", 4, "'tenants' is given twice, first in line 2"),
    (TOP + "---\n" + TOP, 4, "a second document"),
    (TOP + "\tweight: 2", 4, "this is a tab"),
    (f"```yaml\n{TOP}```", 1, "remove the ``` of Markdown"),
    (TOP.replace(": 1", ":\xa01"), 2, "line 1 has a no-break space"),
    (TOP + "- name: Gro\u0308ße 1", 4, "encoded in another way"),
    (TOP + "- name: Größe\xa01", 4, "encoded in another way"),
    (MODEL + "  exec: a {port}\n  engine-kind: generic.", 8, "is vllm or generic"),
    (TOP + "  model: 'a", 4, "not valid YAML"),
    (TOP.encode() + b"  model: \xe9\n", 4, "save the file as UTF-8"),
    (TOP.encode("utf-16-le"), 1, "save the file as UTF-8"),
    (TOP + '  model: "a\\0b"', 4, "NUL"),
    (TOP + "  model: !include a", 4, "tags are not supported"),
    (TOP + "  model: &a [*a]", 4, "no anchor"),
    (TOP + "  model: " + "[" * 100_000, 4, "deeper than the limit of 16"),
    (TOP + BOMB, 10, "limit of 2000000 values"),
    (f"x-a: &a {'a' * (1 << 20)}\nx-b: [{'*a, ' * 64}]", 2, "or 64 MiB"),
    (TOP + "#" * (64 << 20), 4, "larger than the limit of 64 MiB"),
    (TOP + "  max_bytes: 1", 4, "did you mean 'max-bytes'?"),
    (TOP + "  Weight: 1", 4, "did you mean 'weight'?"),
    (TOP + "  weight: 1\n  weight: 2", 5, "'weight' is given twice"),
    (TOP + "  weight: 1e3", 4, "'1e3' is not a whole number"),
    (TOP + "  weight: [1]", 4, "has a list where it takes a single value"),
    (TOP + "  weight: 20000", 4, "from 1 to 10000"),
    (TOP + "  max-bytes:", 4, "has no value"),
    (TOP + "  max-bytes: 1,5GiB", 4, "is not a size"),
    (TOP + "  model: []", 4, "would allow every model"),
    (TOP + "  selector: region=us", 3, "no node has all"),
    (TOP + "- name: ' FIRST'", 4, "given twice, first in line 3"),
    (TOP + "- weight: 2", 4, "needs a 'name'"),
    (TOP + "- second", 4, "a tenant is a mapping"),
    (MODEL + "  idle-timeout: 90", 7, "not a duration"),
    (MODEL + "  idle-timeout: ''", 7, "it is empty"),
    (MODEL + "  stateless: maybe", 7, "neither true nor false"),
    (MODEL + "  exec: {port}", 7, "quote a value with"),
    (MODEL + "  exec: serve", 7, "has no {port}"),
    (MODEL + "  min-replicas: 2\n  max-replicas: 1", 7, "is above --max-replicas"),
    (MODEL + "  sampling: {temprature: 1}", 7, "did you mean 'temperature'?"),
    (MODEL + "  companion: /no/such/file", 7, "/no/such/file"),
    (MODEL + "  alias: [taken]", 7, "already a name of model far"),
    (MODEL + "  exec: a {port}\n  tenant: nobody", 8, "neither in the file nor in the cluster"),
    (MODEL + "- name: bare", 7, "needs a path, or a url"),
    (MODEL + f"- name: far\n  url: http://{FARTHER}\n  url-key: <hidden>", 9, "no key to keep"),
]


def test_a_fault_gives_its_line_and_changes_nothing(cluster, files):
    cluster.run("model", "add", "far", f"--url=http://{FAR}", "--url-key=k", "--alias=taken")
    cluster.run("tenant", "add", "Größe 1")
    before = export(cluster)
    for text, line, cause in FAULTS:
        data = text if isinstance(text, bytes) else text.replace("FILE", f"{files}/m.bin")
        error = apply(cluster, data, check=False)
        assert f"nothing was changed: standard input: line {line}: " in error, (text[:200], error)
        assert cause in error
    assert export(cluster) == before


def test_prune_removes_only_what_the_files_lists_leave_out(cluster):
    cluster.run("tenant", "add", "acme")
    cluster.run("model", "add", "far", f"--url=http://{FAR}", "--tenant=acme")
    before = export(cluster)
    for text, cause in [
        ("", "the file is empty"),
        (file_of(), "--prune is refused"),
        (file_of(tenants=[], models=[]), "--prune is refused"),
        (file_of(tenants=[{"name": "b"}]), "would remove tenant acme, which model far is for"),
        (before.replace("- name: acme\n", ""), "which --prune would remove"),
    ]:
        assert cause in apply(cluster, text, "--prune", check=False)
    assert changes(cluster, file_of(tenants=[{"name": "acme"}]), "--prune") == {}
    assert changes(cluster, file_of(tenants=[], models=[])) == {}
    assert export(cluster) == before
