"""The integration tests' helpers, for tests of what gets installed."""

import sys

import pytest
from cluster import ROOT

sys.path.append(str(ROOT / "tests/integration"))


@pytest.fixture(scope="session")
def main_job():
    """A script for a directory with chat.gguf and prefill.c, where kvyard is installed."""
    return """
        kvyard up --dir cluster --workers 1 &
        until [ -e cluster/env ]; do kill -0 $!; sleep 0.5; done; . cluster/env
        kvyard model add chat chat.gguf --threads 1
        kvyard model load chat
        # Another owner's prompt comes between, so only the store can give the last one a hit.
        for salt in a b a; do
            curl "$KVYARD_URL/v1/completions" -H "Authorization: Bearer $KVYARD_API_KEY" \\
                -d '{"model": "chat", "prompt": "'"$(seq -s ' ' 60)"'", "max_tokens": 4,
                     "cache_salt": "'$salt'"}'
        done | tee replies
        jq -se 'last.usage.prompt_tokens_details.cached_tokens > 0' replies
        for program in ./prefill ./prefill-static; do
            $program "$(kvyard node ls --json | jq -r '.[0].local_url')"
        done
    """


@pytest.fixture(scope="session")
def client_build():
    return """
        cc prefill.c $(pkg-config --cflags --libs kvyard) -o prefill
        flags=$(pkg-config --static --cflags --libs kvyard)
        cc prefill.c ${flags/-lkvyard/-l:libkvyard.a} -o prefill-static
        readelf -d prefill | grep -F '[libkvyard.so.0]'
    """
