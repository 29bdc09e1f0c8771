"""The shell text that runs one step. It travels on standard input, so `ps` shows no secret."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from accelci.cluster.bundles import RANK_RUNNER
from accelci.cluster.hosts import Host
from accelci.config.cluster import Cluster, Step

LAUNCHER = "mpirun"  # In place of a rank.
_PLATFORMS = {"tpu": "tpu,cpu", "cuda": "cuda,cpu", "cpu": "cpu"}


def python_command(run: Sequence[str]) -> tuple[list[str], list[str]] | None:
    """For a Python command: the interpreter with its options, and the program with its own."""
    name = PurePosixPath(run[0]).name
    if name in ("pytest", "py.test"):
        return [run[0].removesuffix(name) + "python3"], ["-m", "pytest", *run[1:]]
    if not re.fullmatch(r"python[\d.]*t?", name):
        return None
    interpreter, words = [run[0]], list(run[1:])
    while words and words[0].startswith("-"):
        word = words.pop(0)
        if joined := re.fullmatch(r"-([bBdEiIOPqsSuvx]*)([mc])(.*)", word, re.S):
            interpreter += [f"-{joined[1]}"] * bool(joined[1])
            words = [f"-{joined[2]}", *filter(None, [joined[3]]), *words]
            return (interpreter, words) if words[1:] else None
        interpreter += [word, words.pop(0)] if word in ("-X", "-W") and words else [word]
    return (interpreter, words) if words else None


def writing(path: str, text: str) -> str:
    return f"printf %s {shlex.quote(text)} >{shlex.quote(path)}"


@dataclass(frozen=True)
class Scripts:
    cluster: Cluster
    step: Step
    number: int
    hosts: Sequence[Host]
    env: Mapping[str, str]
    venv: str | None  # Absolute, or below each host's folder.
    coordinator_port: int
    signature: str  # Marks the lines that carry an exit status, which ssh's own 255 would blur.
    is_local: bool

    @property
    def participants(self) -> Sequence[Host]:
        return self.hosts[:1] if self.step.on == "head" else self.hosts

    @property
    def ranks(self) -> list[Host]:
        return [host for host in self.participants for _ in range(self.step.processes_per_node)]

    @property
    def runs_pytest(self) -> bool:
        command = python_command(self.step.run)
        return self.step.is_one_job and command is not None and command[1][:2] == ["-m", "pytest"]

    def junit_name(self, rank: object) -> str:
        return f"junit-{self.step.slug}-rank{rank}.xml"

    def folder(self, host: Host) -> str:
        """As the step sees it."""
        if self.step.container and self.cluster.container_dir:
            return f"{self.cluster.container_dir}/{PurePosixPath(host.folder).name}"
        return host.folder

    def marker(self, host: Host) -> str:
        """What the keeper finds the step's processes by."""
        return f"NODE_STEP={host.token}.{self.number}."

    def shell(self, host: Host) -> str:
        """The command line of a marked shell where the step runs."""
        marked = ["env", self.marker(host), "sh"]
        if self.step.container:
            # The engine's client is marked too, since it may hang.
            marked = [*marked[:2], *self.cluster.container_exec, "-i", self.step.container, *marked]
        return f"exec {shlex.join(marked)}"

    def setting(self, host: Host) -> str:
        folder, head = self.folder(host), self.hosts[0].address
        env = {"PYTHONUNBUFFERED": "1"}
        if self.step.is_one_job:
            coordinator = f"{f'[{head}]' if ':' in head else head}:{self.coordinator_port}"
            env |= {
                "JAX_COORDINATOR_ADDRESS": coordinator,
                "JAX_COORDINATOR_BIND_ADDRESS": coordinator,  # Not every interface.
                "JAX_NUM_PROCESSES": str(len(self.ranks)),
                "JAX_ENABLE_PREEMPTION_SERVICE": "0",  # It would swallow SIGTERM.
            }
        if self.cluster.accelerator:  # Named platforms leave JAX nothing to fall back to.
            env["JAX_PLATFORMS"] = _PLATFORMS[self.cluster.accelerator]
        env |= {**self.env, **self.step.env}
        env |= {
            "NODE_NAME": host.name,
            "NODE_RANK": str(host.index),
            "NODE_COUNT": str(len(self.hosts)),
            "NODE_ADDRESSES": ",".join(other.address for other in self.hosts),
            "NODE_RESULTS": f"{folder}/results",
        }
        lines = [f"cd {shlex.quote(f'{folder}/tree')} || exit"]
        lines += [f"export {name}={shlex.quote(value)}" for name, value in env.items()]
        if self.venv and not self.step.container:
            venv = shlex.quote(str(PurePosixPath(folder, self.venv)))
            lines.append(f'export VIRTUAL_ENV={venv} PATH={venv}/bin:"$PATH"')
        return "\n".join(lines) + "\n"

    def command(self, host: Host) -> str:
        """What one rank runs. The shell variable `rank` is set."""
        step, python = self.step, python_command(self.step.run)
        if not step.is_one_job:
            return f"exec {shlex.join(step.run)}"
        exports = "export JAX_PROCESS_ID=$rank"
        sharing = len(self.ranks) if self.is_local else step.processes_per_node
        if self.cluster.accelerator == "cuda" and sharing > 1:
            exports += f' JAX_LOCAL_DEVICE_IDS="${{JAX_LOCAL_DEVICE_IDS:-$((rank % {sharing}))}}"'
        argv = step.run
        if python:
            folder = self.folder(host)
            junit = f"{folder}/results/{self.junit_name('{rank}')}"
            ours = (f"{folder}/{RANK_RUNNER}", step.on, self.signature, junit, str(step.timeout))
            argv = (*python[0], *ours, *python[1])
        return f"{exports}; exec {shlex.join(argv)}"

    def reporting(self, command: str) -> str:
        return f'({command}) </dev/null\ncode=$?\necho "{self.signature}:$rank:$code"\n'

    def whole(self, host: Host, rank: object, command: str, before: str = "") -> str:
        """When the command ends, its group goes too, unless the keeper is already at that."""
        end = '[ -n "$stopping" ] || kill -s KILL 0\n'
        start = f"rank={rank} stopping=\ntrap stopping=yes TERM\n"
        # In braces, so that the shell has read everything before it runs anything.
        return f"{{\n{before}{self.setting(host)}{start}{self.reporting(command)}{end}}}\n"
