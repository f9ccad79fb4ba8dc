"""`node set` on running workers."""

from cluster import wait_for
from rig import COMMAND, refusal


def test_labels_change_placement_tenants_and_commands_and_outlast_a_restart(rig):
    cluster = rig.start(labels="own=1")
    join, worker = rig.enlist("a", "--label", "site=lab", "--label", "spare=yes")

    def relabel(node, *flags):
        return cluster.report("node", "set", node, *flags)

    def refused(node, *flags):
        done = cluster.run("node", "set", node, *flags, check=False)
        assert done.returncode == 1
        return done.stderr

    changed = relabel(" A ", "--label", "Site=Office,arch=mine", "--remove-label", "spare,own")
    assert changed["admin_labels"] == ["site=office", "arch=mine"]
    assert (changed["absent"], changed["unconfirmed"]) == (["own"], [])
    labels = {"site=office", "arch=mine", "own=1", "node=a"}
    assert set(cluster.node("a")["labels"]) == labels
    assert "is not a list like" in refused("a", "--label", "site")
    assert "both added and removed" in refused("a", "--label", "x=1", "--remove-label", "x")
    assert "give --label" in refused("a")
    assert "no node named" in refused("b", "--label", "x=1")

    worker.terminate()
    worker.wait(60)
    assert relabel("a", "--label", "late=1")["unconfirmed"] == ["a"]
    rig.join(join)
    assert set(cluster.node("a")["labels"]) == labels | {"late=1"}

    gates = rig.own_gates("fast")
    rig.add("m", "--exec", COMMAND, "--stateless", "--selector", "site=office",
            "--exec-on", f"fast=yes:env GATES={gates} {COMMAND}")  # fmt: skip
    key = cluster.report("tenant", "add", "acme", "--selector", "late=1")["api_key"]
    assert rig.ask(key=key)["node"] == "a"
    assert "tenant acme would be left" in refused("a", "--remove-label", "late=1")
    assert "model m serves there" in refused("a", "--label", "site=ofice")
    assert relabel("a", "--label", "fast=yes")["needs_reload"] == ["m"]
    assert not (gates / "starts").exists()
    cluster.run("model", "unload", "m")
    assert rig.ask()["node"] == "a" and (gates / "starts").exists()

    relabel("w1", "--label", "site=office")
    relabel("a", "--remove-label", "site")
    wait_for(lambda: not rig.nodes_of(), "the replica to be unloaded")
    assert rig.ask()["node"] == "w1"
    assert refusal(rig.ask, key=key)[0] == 503
    relabel("w1", "--label", "late=1")
    assert rig.ask(key=key)["node"] == "w1"
