"""Plants one bug at a time in a copy of a product file, and sees the simulation catch it."""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = "tests/sim/kvyard-sim"
MAX_SEEDS = 2000


@dataclass(frozen=True)
class Mutant:
    bug: str
    check: str  # the one that must fail
    file: str
    sound: str
    planted: str

    def source(self) -> str:
        text = (ROOT / self.file).read_text()
        if text.count(self.sound) != 1:
            raise LookupError(f"{self.file} must have `{self.sound}` once; update {__file__}")
        return text.replace(self.sound, self.planted)


MUTANTS = [
    Mutant(
        "what a prefiller computed counts as cached",
        "splits",
        "src/frontend/api/prefill_call.c",
        "result->received_tokens ? cached : UINT64_MAX",
        "cached | UINT64_MAX",
    ),
    Mutant(
        "a prefiller is chosen outside the tenant's selector",
        "tenants",
        "src/frontend/policy/split.c",
        "!dispatch_reaches(dispatch, endpoint)",
        "!endpoint->ready || !endpoint->node->online",
    ),
    Mutant(
        "a worker obeys the order of a job's earlier owner",
        "owner",
        "src/worker/engines/replicas.c",
        "history && order->revision < history->revision",
        "false",
    ),
    Mutant(
        "a job's new owner restarts the load that it should adopt",
        "budget",
        "src/worker/engines/orders.c",
        "(failed && order->revision > replica->order_revision)",
        "order->revision > replica->order_revision",
    ),
    Mutant(
        "the hold does not cover a long load",
        "budget",
        "src/frontend/policy/job_step.c",
        "hold_enter_load(&progress->hold, now, budget_duration(replica->budget))",
        "hold_progress(&progress->hold, now)",
    ),
    Mutant(
        "an engine starts before the one whose room it takes has exited",
        "memory",
        "src/worker/engines/replica.c",
        "(awaits_freed_room(replica) || awaits_vram(replica))",
        "awaits_vram(replica)",
    ),
    Mutant(
        "a request is forgotten after a failed attempt",
        "requests",
        "src/frontend/api/attempt.c",
        "control_changed(inference->api->control);",
        "control_unwait(inference->api->control, &inference->waiter);",
    ),
    Mutant(
        "routing ignores a tenant's selector",
        "tenants",
        "src/frontend/policy/dispatch.c",
        "access_allows_node(dispatch->tenant, endpoint->node)",
        "true",
    ),
    Mutant(
        "a replica that only prefills gets requests",
        "roles",
        "src/frontend/policy/dispatch.c",
        ": !node_only_prefills(node, model);",
        ": true;",
    ),
    Mutant(
        "routing ignores X-Kvyard-Prefer",
        "prefer",
        "src/frontend/policy/dispatch.c",
        "!filter.only_preferred ||",
        "true ||",
    ),
    Mutant(
        "a model gets no prefiller",
        "convergence",
        "src/frontend/policy/prefillers.c",
        "tally.saturated == tally.hosts",
        "false",
    ),
    Mutant(
        "a frontend misses a gap in a worker's block events",
        "directory",
        "src/frontend/control/directory_sync.c",
        "events->number == feed->last_events + 1",
        "true",
    ),
    Mutant(
        "an update replaces one node too many at a time",
        "updates",
        "src/frontend/policy/update.c",
        "pass->replacing.count >= limit",
        "pass->replacing.count > limit",
    ),
    Mutant(
        "a removed node keeps its jobs",
        "leftovers",
        "src/frontend/policy/job_step.c",
        "!cluster_member(cluster, job->node)",
        "false",
    ),
    Mutant(
        "a worker gives its engine one request too many",
        "capacity",
        "src/worker/engines/proxy.c",
        "proxies->queue.running < proxies_capacity(proxies)",
        "proxies->queue.running <= proxies_capacity(proxies)",
    ),
    Mutant(
        "a request stays in a worker's queue while another replica is idle",
        "queues",
        "src/frontend/policy/dispatch.c",
        "waited < MIN_STANDBY_WAIT",
        "true",
    ),
    Mutant(
        "a worker's queue ignores weights",
        "shares",
        "src/worker/engines/proxy.c",
        "tenant ? tenant->weight : 0",
        "0",
    ),
    Mutant(
        "cached tokens are charged as computed",
        "shares",
        "src/http/token_meter.c",
        "usage.cached = MIN(usage.cached, usage.prompt)",
        "usage.cached = 0",
    ),
    Mutant(
        "a flex request never gets a turn",
        "flex",
        "src/model/fair_queue.c",
        "flow->flex_passed >= FAIR_FLEX_TURN - 1",
        "false",
    ),
    Mutant(
        "a standby request that is cancelled keeps its place",
        "leftovers",
        "src/frontend/api/attempt.c",
        "if (inference->stream) {\n\t\tend_standby(inference);",
        "if (inference->stream) {",
    ),
    Mutant(
        "a worker stops before its handover has ended",
        "handover",
        "src/worker/worker.c",
        " && !handover_is_under_way(worker->handover)",
        "",
    ),
    Mutant(
        "blocks that a drained node holds count as handed over",
        "handover",
        "src/frontend/policy/copy_target.c",
        "node != search->question->source && node_is_active(node)",
        "node != search->question->source && node->online",
    ),
    Mutant(
        "usage whose write failed is taken for stored",
        "usage",
        "src/frontend/control/usage_store.c",
        "i < store->stored; i++",
        "i < store->copies.count; i++",
    ),
    Mutant(
        "a running stream is counted again at each flush",
        "usage",
        "src/frontend/observe/request_usage.c",
        "usage_counts_add(&usage->booked, &change);",
        "usage->booked.requests += change.requests;",
    ),
]


def with_output(command: str, output: Path) -> list[str]:
    words = shlex.split(command)
    words[words.index("-o") + 1] = str(output)
    return words


def build(mutant: Mutant, directory: Path, scratch: Path) -> Path:
    """The mutant's object comes before the libraries, so the linker leaves the sound one out."""
    source, compiled, program = scratch / "mutant.c", scratch / "mutant.o", scratch / "sim"
    source.write_text(mutant.source())
    commands = json.loads((directory / "compile_commands.json").read_text())
    entry = next(
        each for each in commands if (directory / each["file"]).samefile(ROOT / mutant.file)
    )
    words = with_output(entry["command"], compiled)
    words[words.index(entry["file"])] = str(source)
    words[words.index("-MF") + 1] = str(scratch / "mutant.d")
    subprocess.run([*words, "-w"], cwd=directory, check=True)
    link = subprocess.check_output(
        ["ninja", "-t", "commands", "-s", PROGRAM], cwd=directory, text=True
    )
    words = with_output(link, program)
    words.insert(words.index("-o"), str(compiled))
    subprocess.run(words, cwd=directory, check=True)
    return program


def run(program: Path, first: int, last: int) -> str:
    """The line of the first failure, or an empty one."""
    flags = [f"--from={first}", f"--seeds={last - first + 1}", "--max-failures=1"]
    return subprocess.run([program, *flags], capture_output=True, text=True).stdout.strip()


def find_failure(mutant: Mutant, program: Path, sound_program: Path) -> str | None:
    """One of the mutant's own check, on a seed that the sound code passes."""
    seed = 0
    while seed < MAX_SEEDS:
        line = run(program, seed + 1, MAX_SEEDS)
        failure = re.match(r"seed (\d+) fails \[(\w+)\]", line)
        if not failure:
            break
        seed = int(failure[1])
        if failure[2] == mutant.check and not run(sound_program, seed, seed):
            return line
    return None


def main(directory: Path, words: str) -> int:
    """Plants the bugs whose descriptions have these words."""
    chosen = [mutant for mutant in MUTANTS if words in mutant.bug]
    missed = 0
    for mutant in chosen:
        with tempfile.TemporaryDirectory() as scratch:
            program = build(mutant, directory, Path(scratch))
            failure = find_failure(mutant, program, directory / PROGRAM)
        print(f"{mutant.bug}\n    {failure or f'NOT CAUGHT in {MAX_SEEDS} seeds'}", flush=True)
        missed += not failure
    print(f"{len(chosen) - missed} of {len(chosen)} caught")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), " ".join(sys.argv[2:])))
