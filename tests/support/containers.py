"""Usage: containers.py docker|kubectl ARGUMENT...

Stands in for the few commands that docs/deployment.md gives those tools. Each container is its
command in a network namespace, on a read-only root with the mounts that its file declares. The
image is the host's /usr and llama-server, and the build in $BUILD. Run it as root, in mount,
network and PID namespaces of its own, whose end is the clean-up.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

STATE = Path("/run/containers")
BUILD = Path(os.environ["BUILD"])
IMAGE = Path(__file__).parents[2] / "deploy/container/Containerfile"
USER = int(re.search(r"^USER (\d+)", IMAGE.read_text(), re.M)[1])
IMAGE_VARIABLES = dict(re.findall(r"^ENV (\w+)=(\S+)", IMAGE.read_text(), re.M))


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def volume(name):
    path = STATE / "volumes" / name
    path.mkdir(parents=True, exist_ok=True)
    os.chown(path, USER, USER)
    return path


def connect(name, hosts):
    """Gives it an address, under these host names."""
    if not (STATE / "hosts").exists():
        shell("ip link add hub type bridge; ip addr add 10.77.0.1/24 dev hub; ip link set hub up")
        (STATE / "hosts").write_text("127.0.0.1 localhost\n")
    number = len((STATE / "hosts").read_text().splitlines()) + 1
    shell(f"""ip netns add {name}
        ip link add v{number} master hub up type veth peer eth0 netns {name}
        ip -n {name} addr add 10.77.0.{number}/24 dev eth0
        ip -n {name} link set eth0 up; ip -n {name} link set lo up
        echo 10.77.0.{number} {name} {" ".join(hosts)} >>{STATE}/hosts""")


def address(name):
    return re.search(rf"^(\S+) .*\b{name}\b", (STATE / "hosts").read_text(), re.M)[1]


def create(name, mounts, variables, directory):
    """mounts are (source, target, read-only). Saves the words that run a command inside."""
    server = Path(shutil.which("llama-server") or BUILD / "llama.cpp/llama-server").resolve()
    llama = server.parents[1] if server.parent.name == "bin" else server.parent
    system = [path for path in ("/usr", "/bin", "/lib", "/lib64", "/sys") if os.path.exists(path)]
    image = [(path, path) for path in (*system, "/etc/ld.so.cache", llama)]
    if (BUILD / "nats-server").is_symlink():
        link = (BUILD / "nats-server").readlink()
        image += [((BUILD / link).resolve(), os.path.normpath("/opt/kvyard" / link))]
    image += [(BUILD, "/opt/kvyard"), (STATE / "hosts", "/etc/hosts")]
    words = ["ip", "netns", "exec", name, "bwrap", "--cap-add", "ALL", "--proc", "/proc"]
    words += ["--dev", "/dev"]
    for source, target, read_only in [(*pair, True) for pair in image] + mounts:
        for parent in reversed(Path(target).parents[:-1]):
            words += ["--dir", parent]
        words += ["--ro-bind" if read_only else "--bind", source, target]
    words += ["--remount-ro", "/", "--chdir", directory or "/", "setpriv", "--no-new-privs"]
    words += [f"--reuid={USER}", f"--regid={USER}", "--clear-groups", "--inh-caps=-all"]
    variables = (
        IMAGE_VARIABLES | variables | {"PATH": f"/opt/kvyard:{server.parent}:/usr/bin:/usr/sbin"}
    )
    words += ["env", "-i", *(f"{key}={value}" for key, value in variables.items())]
    (STATE / f"{name}.json").write_text(json.dumps([str(word) for word in words]))


def inside(name, command):
    return json.loads((STATE / f"{name}.json").read_text()) + command


def start(command):
    return subprocess.Popen(command, stdout=sys.stderr)


def await_success(command):
    quiet = subprocess.DEVNULL
    again = 'until "$@"; do sleep 0.2; done'
    subprocess.run(["sh", "-c", again, "-", *command], stdout=quiet, stderr=quiet, check=True)


def forward(port, name, target):
    return ["socat", f"TCP-LISTEN:{port},bind=127.0.0.1,fork", f"TCP:{address(name)}:{target}"]


def compose_up(services, name, started):
    if name in started:
        return
    service = services[name]
    for other, wanted in service.get("depends_on", {}).items():
        compose_up(services, other, started)
        if wanted["condition"] == "service_completed_successfully":
            assert started[other].wait() == 0, other
        if wanted["condition"] == "service_healthy":
            await_success(inside(other, services[other]["healthcheck"]["test"][1:]))
    mounts = [(volume(f"{name}-tmp"), target, False) for target in service["tmpfs"]]
    for source, target, *mode in (text.split(":") for text in service["volumes"]):
        mounts.append((source if source[0] == "/" else volume(source), target, mode == ["ro"]))
    connect(name, [])
    create(name, mounts, service.get("environment", {}), service.get("working_dir"))
    started[name] = start(inside(name, service["command"]))
    for outer, inner in (text.split(":") for text in service.get("ports", [])):
        start(forward(outer, name, inner))


def docker(*words):
    match words:
        case ("compose", "up", "--detach", "--wait"):
            services, started = yaml.safe_load(Path("compose.yaml").read_text())["services"], {}
            for name in services:
                compose_up(services, name, started)
            for name in (name for name in services if "healthcheck" in services[name]):
                await_success(inside(name, services[name]["healthcheck"]["test"][1:]))
        case ("compose", "exec", "-T", name, *command):
            os.execvp("ip", inside(name, command))
        case _:
            sys.exit(f"no stand-in for docker {words}")


def pod_mounts(name, pod, expand):
    sources = {entry["name"]: entry for entry in pod["volumes"]}
    for mount in pod["containers"][0]["volumeMounts"]:
        entry = sources.get(mount["name"], {})
        if "secret" in entry:
            source = STATE / "secrets" / entry["secret"]["secretName"]
        elif "persistentVolumeClaim" in entry:
            source = Path("/srv", entry["persistentVolumeClaim"]["claimName"])
        else:
            source = volume(f"{name}-{mount['name']}")
        source /= expand(mount.get("subPathExpr", ""))
        yield source, mount["mountPath"], mount.get("readOnly", False)


def probe_command(name, probe):
    if "exec" in probe:
        return inside(name, probe["exec"]["command"])
    if "tcpSocket" in probe:
        return ["socat", "/dev/null", f"TCP:{address(name)}:{probe['tcpSocket']['port']}"]
    get = probe["httpGet"]
    url = f"{get.get('scheme', 'http').lower()}://{address(name)}:{get['port']}{get['path']}"
    return ["curl", "-fk", "--noproxy", "*", url]  # the kubelet verifies no certificate either


def start_pod(name, pod):
    """Returns the commands of its probes."""
    container = pod["containers"][0]
    assert pod["securityContext"]["runAsUser"] == USER
    # The only valueFrom is the pod's name.
    variables = {entry["name"]: entry.get("value", name) for entry in container["env"]}

    def expand(text):
        return re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], text)

    create(name, list(pod_mounts(name, pod, expand)), variables, container.get("workingDir"))
    start(inside(name, [expand(word) for word in container["args"]]))
    return [probe_command(name, container[key]) for key in container if key.endswith("Probe")]


def apply(namespace, files):
    found = [entry for file in files for entry in yaml.safe_load_all(Path(file).read_text())]
    services = {
        e["spec"]["selector"]["app"]: e["metadata"] for e in found if e["kind"] == "Service"
    }
    pods, probes = {}, []
    for entry in (entry for entry in found if "template" in entry["spec"]):
        template = entry["spec"]["template"]
        service = f"{services[template['metadata']['labels']['app']]['name']}.{namespace}.svc"
        for number in range(entry["spec"]["replicas"]):
            name = f"{entry['metadata']['name']}-{number}"
            connect(name, [f"{name}.{service}" if "serviceName" in entry["spec"] else service])
            pods[name] = template["spec"]
    for name, pod in pods.items():
        probes += start_pod(name, pod)
    (STATE / "probes").write_text(json.dumps(probes))


def kubectl(*words):
    match words:
        case ("create", "namespace", _):
            pass
        case ("-n", _, "create", "secret", "generic", name, option):
            source, secret = Path(option.removeprefix("--from-file=")), STATE / "secrets" / name
            secret.mkdir(parents=True)
            for file in source.iterdir() if source.is_dir() else [source]:
                shutil.copyfile(file, secret / file.name)
        case ("-n", namespace, "apply", *options):
            apply(namespace, options[1::2])
        case ("-n", _, "rollout", "status", _):
            for probe in json.loads((STATE / "probes").read_text()):
                await_success(probe)
        case ("-n", _, "port-forward", service, port):
            os.execvp("socat", forward(port, service.removeprefix("service/"), port))
        case _:
            sys.exit(f"no stand-in for kubectl {words}")


os.umask(0o022)
STATE.mkdir(exist_ok=True)
{"docker": docker, "kubectl": kubectl}[sys.argv[1]](*sys.argv[2:])
