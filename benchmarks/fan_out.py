"""Time ten steps on sixteen hosts, against one parallel-ssh call for each step."""

import os
import sys
import tempfile
from pathlib import Path

from _measure import goal, medians

from support.scratch import need
from support.sshd import Servers

HOSTS, STEPS = 16, 10

need("parallel-ssh")
with Servers(HOSTS) as servers, tempfile.TemporaryDirectory() as scratch:
    steps = ", ".join(f"{{ name = 's{n}', on = 'all', run = ['true'] }}" for n in range(STEPS))
    Path(scratch, "accelci.toml").write_text(f"{servers.table}steps = [{steps}]")
    ours = [sys.executable, "-m", "accelci"]
    env = {**os.environ, "HOME": str(servers.folder)}
    pssh = "parallel-ssh -i -t 0 -h hostfile -x '-F ssh_config' true"
    medians({"files": [*ours, "nodes.files", "--output=."]}, 1, cwd=scratch, env=env)
    commands = {"pssh": ["sh", "-c", " && ".join([pssh] * STEPS)], "accelci": [*ours, "nodes.run"]}
    times = medians(commands, 5, cwd=scratch, env=env)
print(f"parallel-ssh {times['pssh']:.2f} s; accelci {times['accelci']:.2f} s")
goal("Times as fast", times["pssh"] / times["accelci"], at_least=5)
