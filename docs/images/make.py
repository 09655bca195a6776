"""Makes the manual's screenshot of the report from a real run of the demo.

    python -m docs.images.make

Run it from the repository's root on a quiet Linux or macOS machine. It needs the `test` extra, and
Chromium on PATH or in $CHROMIUM.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.lab.browser import chromium
from tests.page.explorer import Explorer

IMAGES = Path(__file__).parent


def main(folder: Path) -> None:
    demo = [sys.executable, "-m", "edgeprof", "demo", "-o", "results"]
    subprocess.run(demo, cwd=folder, check=True)
    with chromium(os.environ.get("CHROMIUM") or shutil.which("chromium")) as browser:
        report = folder / "results" / "report.html"
        page = Explorer(browser, report, width=1200, height=600, device_scale_factor=1.5).page
        page.screenshot(path=IMAGES / "page.png", full_page=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
