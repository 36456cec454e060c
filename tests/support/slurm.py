"""A real Slurm on this machine. Its two nodes have their own host names, loopback addresses and temp folders.

Its daemons listen on every interface: use it only in an isolated network, as root.
"""

import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from support.network import quiet_variables
from support.processes import eventually, kill_family

NODES = {"n1": "127.0.0.2", "n2": "127.0.0.3"}

_CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin={tasks}
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
MailProg=/bin/true
MpiDefault=none
GresTypes=gpu
JobSubmitPlugins=lua
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName=DEFAULT CPUs={cpus} RealMemory=8000 Gres=gpu:2
{nodes}
PartitionName=all Nodes=ALL Default=YES DefMemPerCPU=500 MaxTime=60
"""
# A site's cap on queued jobs, without the database that Slurm's own needs.
_CAP = """
function slurm_job_submit(job, partitions, user)
  local file, queued = io.open("{folder}/cap"), 0
  local cap = tonumber(file:read("*a"))
  file:close()
  if cap < 100 then os.execute("sleep 1") end -- Slurm renews `slurm.jobs` only once a second
  for _, other in pairs(slurm.jobs) do
    if other.job_state % 256 < 3 then queued = queued + 1 end
  end
  if queued < cap then return slurm.SUCCESS end
  slurm.log_user("at most %d jobs may be in the queue", cap)
  return slurm.ERROR
end
function slurm_job_modify() return slurm.SUCCESS end
"""
_ON_NODE = 'hostname "$1" && mount --bind "$2/hosts" /etc/hosts && mount --bind "$2/$1" "$2/t" && exec slurmd -D -N "$1"'

_AS_NODE = 'hostname "$1" && mount --bind "$2/hosts" /etc/hosts && shift 2 && exec "$@"'


class Slurm:
    def __init__(self, cpus=2):
        """With more `cpus` on each node than the machine has, jobs are not pinned. The GPUs are stand-ins."""
        self.folder = folder = Path(tempfile.mkdtemp(prefix="s", dir="/tmp"))
        folder.chmod(0o755)  # or munge refuses it
        for name in ("t", *NODES):
            (folder / name).mkdir()
        hosts = "".join(f"{address} {name}\n" for name, address in NODES.items())
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{hosts}")
        nodes = (f"NodeName={name} NodeAddr={NODES[name]} Port={7001 + i}" for i, name in enumerate(NODES))
        tasks = "task/affinity" if cpus <= len(os.sched_getaffinity(0)) else "task/none"
        host = os.uname().nodename.partition(".")[0]
        (folder / "slurm.conf").write_text(
            _CONFIGURATION.format(folder=folder, host=host, nodes="\n".join(nodes), cpus=cpus, tasks=tasks)
        )
        (folder / "gres.conf").write_text("Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")
        (folder / "job_submit.lua").write_text(_CAP.format(folder=folder))
        self.cap_jobs(1000)
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(64))
        self.env = os.environ | quiet_variables(folder / "home")
        self.env |= {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_TMPDIR": str(folder / "t"),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        }
        self._daemons = []

    def __enter__(self):
        files = (f"--{name}-file={self.folder}/munge.{name}" for name in ("key", "pid", "seed"))
        # Slurm resolves no name, not even 127.0.0.1, on a machine that has no other address.
        subprocess.run(["ip", "address", "replace", f"{NODES['n1']}/8", "dev", "lo"], check=True)
        try:
            self._start("munged", "--foreground", f"--socket={self.folder}/munge.socket", *files)
            eventually((self.folder / "munge.socket").exists)
            self._start("slurmctld", "-D")
            for name in NODES:
                self._start("unshare", "--mount", "--uts", "sh", "-c", _ON_NODE, "sh", name, self.folder)
            eventually(lambda: self.run("sinfo", "-hN", "-o%T").split() == ["idle"] * len(NODES))
        except BaseException:
            self.__exit__()
            raise
        return self

    def cap_jobs(self, count):
        (self.folder / "cap").write_text(str(count))

    def _start(self, *command):
        self._daemons.append(subprocess.Popen(command, env=self.env, start_new_session=True))

    def run(self, *command, cwd=None):
        return subprocess.run(command, env=self.env, cwd=cwd, stdout=subprocess.PIPE, text=True).stdout

    def submit(self, *arguments, cwd):
        """Waits for the job. Returns its exit status and its output."""
        job = self.run("sbatch", "--parsable", *arguments, cwd=cwd).strip()

        def ended():
            shown = self.run("scontrol", "show", "job", job)
            return not re.search("JobState=(PENDING|RUNNING|COMPLETING)", shown) and shown

        try:
            status = int(re.search(r"ExitCode=(\d+):0", eventually(ended, 900))[1])
        finally:
            print(output := (cwd / f"slurm-{job}.out").read_text())  # shown if the test fails
        return status, output

    def sweeps(self, *arguments, cwd, env=None, on=None):
        """Runs a command of ours as on a login node, or with the name and the address of the node `on`."""
        command = [sys.executable, "-m", "sweeps", *map(str, arguments)]
        if on:
            command = [
                "unshare",
                "--mount",
                "--uts",
                "sh",
                "-c",
                _AS_NODE,
                "sh",
                on,
                str(self.folder),
                *command,
            ]
        env = self.env | {"TMPDIR": str(self.folder / "t")} | (env or {})
        return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=600)

    def queue(self, role="", state=""):
        """The ids of the jobs in the queue whose name ends with `role`, oldest first."""
        rows = (line.split() for line in self.run("squeue", "-h", "-o", "%i %T %j").splitlines())
        return sorted(
            (row[0] for row in rows if row[-1].endswith(role) and row[1].startswith(state)), key=int
        )

    def left_running(self):
        """What jobs of this Slurm have started."""
        environments = (
            (process, process.info["environ"] or {}) for process in psutil.process_iter(["environ"])
        )
        return [
            process
            for process, env in environments
            if "SLURM_JOB_ID" in env and env.get("SLURM_CONF") == self.env["SLURM_CONF"]
        ]

    def left_in_temp_folders(self):
        return [path for name in NODES for path in (self.folder / name).iterdir()]

    def __exit__(self, *_):
        for daemon in reversed(self._daemons):
            kill_family(daemon.pid)
            daemon.wait()
        for process in self.left_running():
            kill_family(process.pid)
        shutil.rmtree(self.folder, ignore_errors=True)
