"""The check of the source's layers finds each kind of breach."""

import pytest
from check_includes import find_faults

MODULES = "".join(f"subdir('src/{name}')\n" for name in ("base", "bus", "frontend"))


@pytest.mark.parametrize(
    ("source", "text", "fault"),
    [
        ("frontend/policy/a.c", '#include "frontend/state/b.h"', None),
        ("frontend/state/a.c", '#include "frontend/policy/b.h"', "layers"),
        ("frontend/control/a.c", '#include "frontend/frontend.h"', "layers"),
        ("frontend/policy/a.c", '#include "bus/mirror.h"', "do no I/O"),
        ("frontend/policy/a.c", "now = clock_now();", "no clock"),
        ("base/a.c", '#include "bus/bus.h"', "comes after"),
        ("bus/a.c", "struct twin {\n};\nstruct twin {\n};", "more than one meaning"),
    ],
)
def test_a_breach_is_named(tmp_path, source, text, fault):
    (tmp_path / "meson.build").write_text(MODULES)
    path = tmp_path / "src" / source
    path.parent.mkdir(parents=True)
    path.write_text(text)
    assert [fault in found for found in find_faults(tmp_path)] == ([True] if fault else [])
