"""Carries out the Dockerfile's steps without a container engine, with a folder for each stage's root."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path
from string import Template

from tests.services.process import Service

PROJECT = Path(__file__).parents[2]

_IMAGE_PATH = re.compile(r"(?<![\w/])/(?=opt/|src\b|etc/sidecar\b|tmp\b)")


class Image:
    """This Python stands in for the base image. An instruction that is not known here is an error."""

    def __init__(self, folder, **build_args):
        self._folder, self._build_args, self._stages = folder, build_args, {}
        base = folder / "base"
        base.mkdir()
        (base / "python").symlink_to(Path(sys.executable).resolve())
        self._base_path = f"{base}:{os.defpath}"
        for line in (PROJECT / "Dockerfile").read_text().replace("\\\n", " ").splitlines():
            if line and not line.startswith("#"):
                instruction, _, argument = line.partition(" ")
                getattr(self, f"_{instruction.lower()}")(argument)

    def inside(self, text):
        """With the image's paths turned into this machine's."""
        return _IMAGE_PATH.sub(f"{self.root}/", text)

    def _from(self, argument):
        _, _, name = argument.partition(" AS ")
        self.root = self._stages[name] = self._cwd = self._folder / (name or "final")
        (self.root / "tmp").mkdir(parents=True)
        self.env = {"PATH": self._base_path, "TMPDIR": str(self.root / "tmp")}
        self.user, self._arguments = "0", {}

    def _arg(self, argument):
        name, _, default = shlex.split(argument)[0].partition("=")
        self._arguments[name] = self._build_args.get(name, default)

    def _env(self, argument):
        name, _, value = self.inside(argument).partition("=")
        self.env[name] = Template(value).substitute(self.env)

    def _workdir(self, argument):
        self._cwd = Path(self.inside(argument))
        self._cwd.mkdir()

    def _copy(self, argument):
        *sources, target = argument.split()
        target = self._cwd / self.inside(target)
        if sources[0].startswith("--from="):
            # Scripts name their interpreter by the earlier stage's path, which has to lead here too.
            source = self._stages[sources[0].removeprefix("--from=")] / sources[1].lstrip("/")
            target.parent.mkdir(parents=True)
            source.rename(target)
            shutil.rmtree(self._stages[sources[0].removeprefix("--from=")])
            source.parent.mkdir(parents=True)
            source.symlink_to(target)
            return
        for source in sources:
            assert not _ignored(source), f".dockerignore leaves out {source}"
            if (PROJECT / source).is_dir():
                shutil.copytree(PROJECT / source, target, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(PROJECT / source, target)

    def _run(self, argument):
        # The machine's own pip settings say where packages come from.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        env = inherited | self._arguments | self.env
        subprocess.run(self.inside(argument), shell=True, check=True, cwd=self._cwd, env=env)

    def _user(self, argument):
        self.user = argument

    def _entrypoint(self, argument):
        self.entrypoint = json.loads(argument)

    def _cmd(self, argument):
        self.default_args = json.loads(argument)


class Container(Service):
    """The image's entry point, with none of this process's environment."""

    def __init__(self, image, args, env=None):
        self._image, self._args, self._env = image, args, env or {}

    def _start(self):
        image = self._image
        command = [*image.entrypoint, *map(image.inside, self._args)]
        self.process = self._spawn("container", command, cwd=image.root, env=image.env | self._env)


def size_in_bytes(quantity):
    return int(quantity.removesuffix("Mi")) * 2**20


def _ignored(name):
    """The last line that fits decides."""
    lines = (PROJECT / ".dockerignore").read_text().splitlines()
    fitting = [line for line in lines if fnmatch(name, line.removeprefix("!"))]
    return bool(fitting) and not fitting[-1].startswith("!")
