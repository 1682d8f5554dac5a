"""Setting up a checkout with nothing but Python: a virtual environment, the package and, for Spark, Java."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV, OWN_JAVA = ROOT / ".venv", ROOT / ".java"
LEAST_PYTHON = (3, 10)
JAVA_VERSIONS = ("17", "21")
APT_JAVA = ["apt-get", "install", "-y", "default-jre-headless"]


def run(extra: str, *arguments: str, java: bool = False) -> int:
    """Set up whatever is missing, then run the environment's Python with these arguments."""
    if sys.version_info < LEAST_PYTHON:
        sys.exit("This needs Python {}.{} or later.".format(*LEAST_PYTHON))
    environment = {**os.environ, "JAVA_HOME": _java_home()} if java else None
    return subprocess.call([_install(extra), *arguments], cwd=ROOT, env=environment)


def _install(extra: str) -> str:
    python, stamp = str(VENV / "bin" / "python"), VENV / f"installed-{extra}"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return python
    print(f"Installing into {VENV}. This takes a minute or two, once.", file=sys.stderr)
    if subprocess.call([sys.executable, "-m", "venv", str(VENV)]):
        sys.exit("Python cannot make a virtual environment. On Debian, run: sudo apt-get install python3-venv")
    package = f".[{extra}]" if extra else "."
    if subprocess.call([python, "-m", "pip", "install", "-q", "--disable-pip-version-check", "-e", package], cwd=ROOT):
        sys.exit("pip could not install the package. Its own message is above.")
    stamp.write_text(wanted)
    return python


def _java_home() -> str:
    if home := _find_java():
        return home
    if conda := next(filter(shutil.which, ("micromamba", "mamba", "conda")), None):
        subprocess.call([conda, "create", "-qy", "-p", str(OWN_JAVA), "-c", "conda-forge", "openjdk=17"])
    elif shutil.which("apt-get") and os.geteuid() == 0:
        subprocess.call(["apt-get", "update"])
        subprocess.call(APT_JAVA)
    line = "brew install --cask temurin@17" if sys.platform == "darwin" else "sudo " + " ".join(APT_JAVA)
    return _find_java() or sys.exit(f"Spark needs Java 17 or 21. Install it with: {line}")


def _find_java() -> "str | None":
    homes = [os.environ.get("JAVA_HOME"), OWN_JAVA, *sorted(Path("/usr/lib/jvm").glob("*"))]
    programs = [shutil.which("java", path=f"{home}/bin") for home in homes if home]
    for java in filter(None, [*programs[:1], shutil.which("java"), *programs[1:]]):
        shown = subprocess.run([java, "-XshowSettings:properties", "-version"], capture_output=True, text=True).stderr
        properties = dict(re.findall(r"(java\.[\w.]+) = (.*)", shown))
        if properties.get("java.specification.version") in JAVA_VERSIONS:
            return properties["java.home"]
    return None
