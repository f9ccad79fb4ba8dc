"""An install from a clone of the last commit."""

import os
import re
import shutil

import tiny_model
from cluster import ROOT
from guides import commands, follow, tokens_generated


def test_an_install_outlives_its_clone(tmp_path, main_job, client_build):
    prefix = tmp_path / "prefix"
    script = 'sudo() { "$@"; }\n' + commands("docs/install.md", "From source")
    follow(script, tmp_path, seconds=3000, REPOSITORY=ROOT.as_uri(), PREFIX=str(prefix))
    shutil.rmtree(tmp_path / "kvyard")

    tiny_model.write_model(tmp_path / "chat.gguf")
    shutil.copy(ROOT / "examples/prefill.c", tmp_path)
    libraries = next(prefix.glob("**/libkvyard.so.0")).parent
    output = follow(
        client_build + main_job,
        tmp_path,
        PATH=f"{prefix}/bin:{os.environ['PATH']}",
        PKG_CONFIG_PATH=str(libraries / "pkgconfig"),
        LD_RUN_PATH=str(libraries),
    )
    assert tokens_generated(output) == [4, 4, 4]
    cold, warm = (int(count) for count in re.findall(r"^reused (\d+)", output, re.M))
    assert cold == 0 < warm
    assert "kvyard model add" in (prefix / "share/man/man1/kvyard.1").read_text()
