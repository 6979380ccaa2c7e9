"""Real wheels of this package, built from a copy of the checkout that may be made slower."""

import shutil
import subprocess
import sys

from tests.support.needs import CHECKOUT


def copy_checkout(destination):
    """The files that git tracks or would track."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=CHECKOUT, text=True).splitlines():
        if (CHECKOUT / name).is_file():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(CHECKOUT / name, destination / name)
    return destination


def build_wheel(source, folder):
    """Builds of one source folder share their object files."""
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation"]
    options = ["--config-settings", "build-dir=build", "--wheel-dir", folder]
    subprocess.run([*command, *options, source], check=True)
    [wheel] = folder.glob("*.whl")
    return wheel
