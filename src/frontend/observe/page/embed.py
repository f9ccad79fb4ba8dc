#!/usr/bin/env python3
"""Joins the page's files into one C source: embed.py HTML CSS SCRIPT... OUTPUT."""

import base64
import hashlib
import sys
from pathlib import Path


def allowed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def define(name: str, text: str) -> str:
    return f'const char {name}[] = "{"".join(map(octal, text.encode()))}";\n'


def octal(byte: int) -> str:
    return f"\\{byte:03o}"


def main() -> None:
    html, style, *scripts = (Path(path).read_text(encoding="utf-8") for path in sys.argv[1:-1])
    script = "\n".join(scripts)
    html = html.replace("<style>", f"<style>{style}").replace("<script>", f"<script>{script}")
    policy = (
        f"default-src 'none'; script-src {allowed(script)}; style-src {allowed(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
    Path(sys.argv[-1]).write_text(
        '#include "frontend/observe/page/page.h"\n'
        + define("page_html", html)
        + define("page_policy", policy)
    )


if __name__ == "__main__":
    main()
