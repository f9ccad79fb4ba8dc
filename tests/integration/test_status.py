"""The status page in headless Chromium, and `kvyard status`. SCREENSHOTS=DIR keeps pictures."""

import copy
import os
import re
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from cluster import wait_for
from playwright.sync_api import expect, sync_playwright
from rig import COMMAND, ENGINE, refusal

TENANT = '<img src=x onerror="document.title=1">'
MODEL = "</script><script>alert(1)</script>\u202e\u009b2J" + "W" * 150
FAILURE = "<b>bold</b>"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def gates(tmp_path_factory):
    return tmp_path_factory.mktemp("gates")


@pytest.fixture(scope="module")
def cluster(up_for_module, gates):
    cluster = up_for_module(engine=ENGINE, ram_budget="64MiB", load_wait="10m")
    (gates / "weights").write_text("weights")
    scripted = [gates / "weights", "--env", f"GATES={gates}", "--exec"]
    cluster.run("model", "add", MODEL, *scripted, COMMAND)
    cluster.run("model", "add", "slow", *scripted, COMMAND)
    cluster.run("model", "add", "broken", *scripted, f"sh -c 'echo \"{FAILURE}\"; exit 1' {{port}}")
    assert cluster.run("model", "load", "broken", check=False).returncode != 0

    key = cluster.report("tenant", "add", TENANT, "--max-bytes", "16KiB")["api_key"]
    where = ["--url", cluster.node("w1")["local_url"], "--tokens", "1"]
    cluster.run("block", "put", *where, key=key)
    cluster.run("block", "get", *where, key=key)
    usage = {"usage": {"prompt_tokens": 200, "cached_tokens": 150}}
    for fields in (usage, {"stream": True, "events": 1}):
        cluster.post("/v1/completions", {"model": MODEL} | fields).read()
    return cluster


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path="/usr/bin/chromium-headless-shell",
            args=["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )


@pytest.fixture
def page(browser, cluster, request):
    """At the sign-in form. No script may fail, and nothing may be fetched from elsewhere."""
    page = browser.new_page(viewport={"width": 1200, "height": 800})
    page.set_default_timeout(60_000)
    faults, urls = [], set()
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
    page.on("request", lambda sent: urls.add(sent.url))
    page.goto(cluster.url + "/status/")
    yield page
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{request.node.name}.png"), full_page=True)
    page.close()
    assert not faults and urls <= {cluster.url + "/status/", cluster.url + "/admin/v1/status"}


def sign_in(page, key):
    page.get_by_label("Admin key").fill(key)
    page.keyboard.press("Enter")


def admin_key(cluster):
    return cluster.exports["KVYARD_ADMIN_KEY"]


def row(page, table, text):
    return page.locator(f"#{table} tr", has_text=text)


def fits_its_window(page):
    return page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")


def test_the_page_and_its_data_need_the_admin_key(cluster, page):
    with pytest.raises(urllib.error.HTTPError) as refused:
        cluster.open(urllib.request.Request(cluster.url + "/status"))
    policy = refused.value.headers["Content-Security-Policy"]
    assert refused.value.code == 401 and "default-src 'none'" in policy and "unsafe" not in policy
    headers = {"Authorization": f"Bearer {admin_key(cluster)}"}
    with cluster.open(urllib.request.Request(cluster.url + "/status", headers=headers)) as reply:
        assert reply.read() == refused.value.read()
    assert refusal(cluster.get, "/admin/v1/status", cluster.api_key)[0] == 401

    sign_in(page, cluster.api_key)
    expect(page.get_by_role("alert")).to_have_text(
        "That is not the admin key or the read-only key."
    )
    expect(page.locator("main")).to_be_hidden()
    sign_in(page, f" export KVYARD_ADMIN_KEY='{admin_key(cluster)}' ")
    expect(page.locator("#figures")).to_contain_text("2 of 2")
    page.reload()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Admin key")).to_be_visible()
    assert page.evaluate("() => sessionStorage.length") == 0


def test_it_shows_usage_and_plots_and_hostile_names_stay_text(cluster, page):
    sign_in(page, admin_key(cluster))
    expect(row(page, "nodes", "w1")).to_contain_text("4 KiB of 64 MiB")
    expect(row(page, "tenants", TENANT)).to_contain_text("4 KiB of 16 KiB")
    expect(row(page, "tenants", TENANT).get_by_role("meter")).to_have_attribute(
        "aria-valuenow", "25"
    )
    expect(row(page, "tenants", "default")).to_contain_text("15075%")
    expect(page.locator("#phases")).to_contain_text(re.compile(r"queue.*load.*pull.*s prefill"))
    expect(page.locator("#figures")).to_contain_text("Output tokens1200 in prompts")
    expect(row(page, "models", "<script>").locator(".name")).to_have_text(MODEL)
    expect(row(page, "models", "broken")).to_contain_text(FAILURE)
    for plot in ("hit-rate", "first-token"):
        expect(page.locator(f"#{plot} path[d^=M]")).to_have_count(2)
    assert page.locator("main img, main script, #models b").count() == 0
    assert page.title() == "kvyard status" and fits_its_window(page)
    page.set_viewport_size({"width": 390, "height": 800})
    wait_for(lambda: fits_its_window(page), "the narrow layout")
    page.set_viewport_size({"width": 1200, "height": 800})


def test_a_load_is_shown_live_against_its_budget(cluster, page, gates):
    page.emulate_media(color_scheme="dark")
    sign_in(page, admin_key(cluster))
    slow = row(page, "models", "slow")
    expect(slow).to_contain_text("not loaded")
    (gates / "closed").touch()
    cluster.run("model", "set", "slow", "--min-replicas", "1")
    expect(slow).to_contain_text(re.compile(r"loading[\d.]+ s of a budget of 5m"))
    assert re.search(
        r"slow +w\d +loading +\[.{10}\] \S+ of a budget of 5m", cluster.run("status").stdout
    )
    (gates / "closed").unlink()
    expect(slow).to_contain_text("loaded in")


def test_a_fleet_of_300_shows_its_troubles_first(cluster, page):
    """The real status, with its nodes and replicas multiplied."""
    status = cluster.report("status")
    status["nodes"] = [copy.deepcopy(status["nodes"][0]) | {"name": f"n{i}"} for i in range(300)]
    status["nodes"][250] |= {"state": "offline", "tiers": None}
    status["nodes"][70] |= {"state": "draining", "admin_labels": ["site=<i>"]}
    model = next(model for model in status["models"] if model["name"] == MODEL)
    model["replicas"] = [model["replicas"][0] | {"node": f"n{i}"} for i in range(200)]
    staged = {"bytes": 4 << 30, "staged_bytes": 1 << 30, "staging_bytes_per_second": 100 << 20}
    model["replicas"][150] |= {"phase": "staging"} | staged
    status["history"] = [status["recent"]] * 179
    page.route("**/admin/v1/status", lambda route: route.fulfill(json={"result": status}))
    sign_in(page, admin_key(cluster))

    names = page.locator("#nodes .name")
    expect(names).to_have_text(["n250", "n70", *(f"n{i}" for i in range(10))])
    expect(page.locator("#nodes h2")).to_contain_text("1 offline, 1 draining, 298 ready")
    expect(row(page, "models", "n150")).to_contain_text("1 GiB of 4 GiB, 100 MiB/s, 31 s left")
    expect(row(page, "models", "n150")).to_contain_text("and 196 ready")
    page.locator("#hit-rate .plot").hover()
    expect(page.locator("#hit-rate .legend")).to_contain_text("prompt tokens 75%")
    page.get_by_label("Filter").fill(" SITE=<i> ")
    expect(names).to_have_text(["n70"])
    page.get_by_label("Filter").fill("")
    page.get_by_role("button", name="Show more (288 left)").click()
    expect(names).to_have_count(300)
    page.reload()
    expect(names).to_have_count(12)


def test_the_page_says_when_its_figures_are_old(cluster, page):
    sign_in(page, admin_key(cluster))
    expect(page.locator("main")).to_be_visible()
    page.route("**/admin/v1/status", lambda route: route.abort())
    expect(page.get_by_role("alert")).to_contain_text("The frontend does not answer")
    page.unroute("**/admin/v1/status")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_the_command_shows_the_same(cluster):
    status = cluster.report("status")
    assert (status["recent"]["cached_tokens"], status["recent"]["token_hit_rate"]) == (150, 0.75)
    assert status["nodes"][0]["tiers"]["ram"] == {"bytes": 4096, "budget_bytes": 64 << 20}
    tenant = next(tenant for tenant in status["tenants"] if tenant["name"] == TENANT)
    assert (tenant["bytes"], tenant["blocks"], tenant["block_hit_rate"]) == (4096, 1, 1)

    wait_for(lambda: re.search(r"token hit rate +75%  ·*▆", cluster.run("status").stdout), "a plot")
    text = cluster.run("status").stdout
    assert re.search(r"w1 +ready +0 +1 +\[\.{10}\] 4 KiB of 64 MiB", text)
    assert re.search(rf"{re.escape(TENANT)} .*\[###\.{{7}}\] 4 KiB of 16 KiB", text)
    assert FAILURE in text and "\u009b" not in text
