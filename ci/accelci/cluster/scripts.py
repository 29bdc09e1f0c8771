"""Generate a step's shell scripts. They are sent on standard input, so `ps` shows no secret."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from accelci import selection
from accelci.accelerators import CPU, Accelerator
from accelci.cluster import commands
from accelci.cluster.bundles import PLUGIN_FOLDER
from accelci.cluster.hosts import Host
from accelci.config.cluster import Cluster, Step
from accelci.hardware.confinement import ProcessGrid
from accelci_pytest.protocol import NONE_LOST_FILE

LAUNCHER = "mpirun"  # Stands in place of the rank in mpirun's own status line.


def write_command(path: str, text: str) -> str:
    return f"printf %s {shlex.quote(text)} >{shlex.quote(path)}"


@dataclass(frozen=True)
class Scripts:
    cluster: Cluster
    accelerator: Accelerator
    step: Step
    number: int
    hosts: Sequence[Host]
    env: Mapping[str, str]
    venv: str | None  # Absolute, or relative to the run's folder on each host.
    coordinator_port: int
    # Marks the output lines that carry an exit status, since ssh's own exit code 255 is ambiguous.
    signature: str
    is_local: bool
    platforms: str | None
    grid: ProcessGrid | None  # How the ranks divide a real TPU.
    simulation: Path | None  # The plan that makes each Python rank a simulated TPU host.

    @property
    def participants(self) -> Sequence[Host]:
        return self.hosts[:1] if self.step.on == "head" else self.hosts

    @property
    def ranks(self) -> list[Host]:
        return [host for host in self.participants for _ in range(self.step.processes_per_node)]

    def label(self, rank: int | None) -> str:
        if rank is None:
            return f"{LAUNCHER} on {self.hosts[0].name}"
        name = self.ranks[rank].name
        return f"rank {rank} on {name}" if self.step.is_one_job else name

    @property
    def pytest_args(self) -> list[str] | None:
        """Return the arguments for pytest, if the step runs it and it can load our plugin."""
        return commands.pytest_args(self.step.run, has_runner=self.step.is_one_job)

    @property
    def runs_tests(self) -> bool:
        added = {**self.env, **self.step.env}.get("PYTEST_ADDOPTS", "").split()
        return self.pytest_args is not None and not selection.only_lists(self.pytest_args + added)

    @property
    def events_folder(self) -> str:
        """Return the parent of each rank's events folder, relative to the run's folder."""
        return f"events/{self.number}"

    def junit_name(self, rank: object) -> str:
        return f"junit-{self.step.slug}-rank{rank}.xml"

    def folder(self, host: Host) -> str:
        """Return the run's folder as the step sees it, which may be from inside a container."""
        if self.step.container and self.cluster.container_dir:
            return f"{self.cluster.container_dir}/{PurePosixPath(host.folder).name}"
        return host.folder

    def marker(self, host: Host) -> str:
        """Return the variable by which the keeper finds the step's processes."""
        return f"NODE_STEP={host.token}.{self.number}."

    def shell(self, host: Host) -> str:
        """Return the command line for a shell with the step's marker, in its container if any."""
        marked = ["env", self.marker(host), "sh"]
        if self.step.container:
            # The container engine's client is marked too, since it may hang.
            marked = [*marked[:2], *self.cluster.container_exec, "-i", self.step.container, *marked]
        return f"exec {shlex.join(marked)}"

    def setup(self, host: Host) -> str:
        folder, head = self.folder(host), self.hosts[0].address
        env = {"PYTHONUNBUFFERED": "1"}
        if self.step.is_one_job:
            address = f"[{head}]" if ":" in head else head
            coordinator = f"{address}:{self.coordinator_port}"
            env |= {
                "JAX_COORDINATOR_ADDRESS": coordinator,
                # By default, the coordinator would listen on every interface.
                "JAX_COORDINATOR_BIND_ADDRESS": coordinator,
                "JAX_NUM_PROCESSES": str(len(self.ranks)),
                "JAX_ENABLE_PREEMPTION_SERVICE": "0",  # That service would swallow SIGTERM.
                # Source paths go into a program's fingerprint. Each host has its own folder, so
                # without this the ranks' fingerprints differ and their collectives hang.
                "JAX_HLO_SOURCE_FILE_CANONICALIZATION_REGEX": f"^{re.escape(folder)}/(tree/)?",
            }
        if self.platforms:
            env["JAX_PLATFORMS"] = self.platforms
        env |= {**self.env, **self.step.env}
        if self.simulation:
            env |= {"JAX_PLATFORMS": CPU.jax_platforms, "TPU_SKIP_MDS_QUERY": "1"}
        env |= {
            "NODE_NAME": host.name,
            "NODE_RANK": str(host.index),
            "NODE_COUNT": str(len(self.hosts)),
            "NODE_ADDRESSES": ",".join(other.address for other in self.hosts),
            "NODE_RESULTS": f"{folder}/results",
        }
        lines = [f"cd {shlex.quote(f'{folder}/tree')} || exit"]
        lines += [f"export {name}={shlex.quote(value)}" for name, value in env.items()]
        lines.append(self._bypassing_proxies())
        if self.venv and not self.step.container:
            venv = shlex.quote(str(PurePosixPath(folder, self.venv)))
            lines.append(f'export VIRTUAL_ENV={venv} PATH={venv}/bin:"$PATH"')
        return "\n".join(lines) + "\n"

    def _bypassing_proxies(self) -> str:
        """Add the nodes to the no-proxy variables, or JAX's gRPC would reach them by proxy."""
        nodes = dict.fromkeys(["localhost", "127.0.0.1", *(host.address for host in self.hosts)])
        lists = {
            "no_grpc_proxy": "${no_grpc_proxy:-${no_proxy:-$NO_PROXY}}",
            "no_proxy": "${no_proxy:-$NO_PROXY}",
            "NO_PROXY": "${NO_PROXY:-$no_proxy}",
        }
        ours = shlex.quote(",".join(nodes))
        return "\n".join(
            # Most programs take `*` for every host only if it stands alone. gRPC never does.
            f'own={own}; [ "$own" = "*" -a {name} != no_grpc_proxy ] || '
            f'export {name}="${{own:+$own,}}"{ours}'
            for name, own in lists.items()
        )

    def command(self, host: Host) -> str:
        """Return what one rank runs. The caller sets the shell variable `rank`."""
        step, python, folder = self.step, commands.split_python(self.step.run), self.folder(host)
        argv = list(step.run)
        if python and step.is_one_job:
            junit = f"{folder}/results/{self.junit_name('{rank}')}"
            runner = f"{folder}/{PLUGIN_FOLDER}/accelci_pytest/rank.py"
            ours = (runner, step.on, self.signature, junit, str(step.timeout))
            argv = [*python[0], *ours, str(self.simulation or ""), *python[1]]
        command = (
            self._with_account(argv, folder) if self.runs_tests else f"exec {shlex.join(argv)}"
        )
        if not step.is_one_job:
            return command
        own_ranks = (rank for rank, each in enumerate(self.ranks) if each is host)
        cases = " ".join(f"{rank}) export {self._variables(rank)} ;;" for rank in own_ranks)
        return f"case $rank in {cases} esac; {command}"

    def _with_account(self, argv: Sequence[str], folder: str) -> str:
        """Return the command with the plugin added that makes its pytest write events."""
        own = len(argv) - len(self.pytest_args or ())
        events, plugin = (shlex.quote(f"{folder}/{n}") for n in (self.events_folder, PLUGIN_FOLDER))
        return (
            f'events={events}/$rank; mkdir -p "$events" && : >"$events/{NONE_LOST_FILE}" || exit; '
            f'export PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{plugin}; '
            f"unset PYTEST_XDIST_WORKER; exec {shlex.join(argv[:own])} "
            f'-p accelci_pytest.step_plugin --accelci-events="$events" {shlex.join(argv[own:])}'
        )

    def _variables(self, rank: int) -> str:
        sharing = len(self.ranks) if self.is_local else self.step.processes_per_node
        defaults = self.accelerator.rank_defaults(rank % sharing, sharing)
        fixed = {"JAX_PROCESS_ID": str(rank), **(self.grid.variables(rank) if self.grid else {})}
        words = [f'{name}="${{{name}:-{value}}}"' for name, value in defaults.items()]
        return " ".join([*words, *(f"{n}={shlex.quote(value)}" for n, value in fixed.items())])

    def reporting_status(self, command: str) -> str:
        return f'({command}) </dev/null\ncode=$?\necho "{self.signature}:$rank:$code"\n'

    def full_script(self, host: Host, rank: object, command: str, before: str = "") -> str:
        """Return a rank's script, from setting up to reporting its exit status."""
        # Kill what is left of the process group, unless the keeper is already stopping it.
        end = '[ -n "$stopping" ] || kill -s KILL 0\n'
        start = f"rank={rank} stopping=\ntrap stopping=yes TERM\n"
        # The braces make the shell read everything before it runs anything.
        return f"{{\n{before}{self.setup(host)}{start}{self.reporting_status(command)}{end}}}\n"
