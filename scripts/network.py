"""Hosts in network namespaces, on one bridge in this process's own namespace."""

import os
import subprocess
from pathlib import Path

from cluster import wait_for

# Process 1 of its own namespaces, so that everything ends with it.
UNSHARE = [
    *("unshare", "--user", "--map-root-user", "--net"),
    *("--pid", "--mount-proc", "--fork", "--kill-child"),
]
SUBNET = "192.0.2"  # reserved for documentation; nothing leads out of the namespaces
BRIDGE = f"""
link set lo up
link add hub type bridge
address add {SUBNET}.1/24 dev hub
link set hub up
"""


def feed(command: list[str], text: str) -> None:
    subprocess.run(command, input=text, text=True, check=True, capture_output=True)


def why_not() -> str | None:
    """What this host lacks for the namespaces, or None."""
    needs = "ip link add hub type bridge && ip link add type veth && nft add table ip t"
    tried = subprocess.run([*UNSHARE, "sh", "-c", needs], capture_output=True, text=True)
    return tried.stderr.strip() if tried.returncode else None


def make_bridge() -> None:
    assert os.getpid() == 1, "this must run in namespaces of its own"
    feed(["ip", "-batch", "-"], BRIDGE)


class Host:
    def __init__(self, name: str, number: int, takes_connections: bool = True) -> None:
        self.name, self.address = name, f"{SUBNET}.{number}"
        self.takes_connections = takes_connections
        holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        space = f"/proc/{holder.pid}/ns/net"
        wait_for(lambda: os.readlink(space) != os.readlink("/proc/self/ns/net"), "a namespace")
        self.enter = ["nsenter", f"--net={space}"]
        feed(
            ["ip", "-batch", "-"],
            f"link add {name} type veth peer name eth0 netns {holder.pid}\n"
            f"link set {name} master hub up\n",
        )
        feed(
            [*self.enter, "ip", "-batch", "-"],
            f"link set lo up\naddress add {self.address}/24 dev eth0\nlink set eth0 up\n",
        )
        self.cut_from([])

    def cut_from(self, addresses: list[str]) -> None:
        """Drops every packet to and from these, in silence. Replaces the earlier cut."""
        inward = [f"iif eth0 ip saddr {address} drop" for address in addresses]
        outward = [f"oif eth0 ip daddr {address} drop" for address in addresses]
        if not self.takes_connections:
            inward.append("iif eth0 tcp flags & (syn | ack) == syn drop")
        rules = ["flush ruleset", "add table ip cut"]
        for hook, lines in (("input", inward), ("output", outward)):
            rules.append(f"add chain ip cut {hook}s {{ type filter hook {hook} priority 0; }}")
            rules += [f"add rule ip cut {hook}s {line}" for line in lines]
        feed([*self.enter, "nft", "-f", "-"], "\n".join(rules) + "\n")

    def limit_rate(self, bits_per_second: float) -> None:
        """In each direction. The queue holds 50 ms, as a modest router's does."""
        burst = max(int(bits_per_second / 8 / 250), 4096)
        shape = f"root tbf rate {bits_per_second:.0f}bit burst {burst} latency 50ms\n"
        feed(["tc", "-batch", "-"], f"qdisc replace dev {self.name} {shape}")
        feed([*self.enter, "tc", "-batch", "-"], f"qdisc replace dev eth0 {shape}")

    def received_bytes(self) -> int:
        """What the bridge has sent it, with the packets' headers."""
        rows = (line.split() for line in Path("/proc/net/dev").read_text().splitlines())
        return next(int(row[9]) for row in rows if row[0] == f"{self.name}:")
