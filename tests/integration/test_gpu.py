"""The VRAM setting on whatever host runs the tests, with or without a GPU."""

import pytest


@pytest.mark.parametrize("budget", ["64MiB", " 1 %\r"])
def test_a_worker_reports_on_its_vram_tier_and_serves_either_way(up, budget):
    cluster = up(workers=1, ram_budget="8MiB", vram_budget=budget)
    block = ("--url", cluster.node("w1")["local_url"], "--tokens", "11,22")

    assert cluster.report("block", "put", *block)["status"] == "OK"
    assert cluster.report("block", "get", *block)["status"] == "HIT"
    assert "VRAM tier" in cluster.log()


def test_a_bad_vram_budget_stops_start_up_and_shows_a_good_one(up):
    with pytest.raises(RuntimeError, match=r"--vram-budget: '120%' is neither .* like 20%"):
        up(workers=1, vram_budget="120%")
