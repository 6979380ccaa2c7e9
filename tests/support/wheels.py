"""Real wheels of this package, built from a copy of the checkout that may be made slower."""

import shutil
import subprocess
import sys

from tests.support.needs import CHECKOUT

RELEASE_COMMIT = "02411cb20c739abb04406f054f5ee623c4857012"


def copy_checkout(destination):
    """The files that git tracks or would track."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=CHECKOUT, text=True).splitlines():
        if (CHECKOUT / name).is_file():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(CHECKOUT / name, destination / name)
    return destination


def copy_release(destination):
    """The files of release 0.1.0."""
    destination.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT], cwd=CHECKOUT)
    subprocess.run(["tar", "-x", "-C", destination], input=archive, check=True)
    return destination


def slow_down_h2d(source, speed):
    """Make the engine's H2D copy, and nothing else, run at this share of its speed."""
    path = source / "native" / "src" / "device.cc"
    copy = "  copier.copy(host, {*cache_, blocks});\n"
    text = path.read_text()
    assert text.count(copy) == 1
    slower = f"""
        const auto start = std::chrono::steady_clock::now();
        {copy}
        const auto end = start + (std::chrono::steady_clock::now() - start) / {speed:f};
        while (std::chrono::steady_clock::now() < end) continue;
    """
    path.write_text("#include <chrono>\n" + text.replace(copy, slower))


def good_and_slow_wheels(folder, speed):
    source = copy_checkout(folder / "source")
    good = build_wheel(source, folder / "good")
    slow_down_h2d(source, speed)
    return good, build_wheel(source, folder / "slow")


def build_wheel(source, folder):
    """Builds of one source folder share their object files."""
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation"]
    options = ["--config-settings", "build-dir=build", "--wheel-dir", folder]
    subprocess.run([*command, *options, source], check=True)
    [wheel] = folder.glob("*.whl")
    return wheel
