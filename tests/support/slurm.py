"""A Slurm of the test's own, from Debian's packages, with one node on each of its hosts."""

import os
import shutil
import time

from harness import MILLRACE, PATIENCE, ROOT, wait_for
from hosts import unavailable

# Jobs in the partition `urgent` pre-empt those in the other two.
CONFIGURATION = """
ClusterName=test
SlurmctldHost=host0
SlurmUser=root
StateSaveLocation=/run/slurm-state
SlurmdSpoolDir=/run/slurm-spool
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/{tracking}
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
SchedulerType=sched/builtin
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait={patience}
MessageTimeout=60
NodeName=host[0-{last}] CPUs=2 RealMemory=1000
PartitionName=plain Nodes=ALL PriorityTier=1 Default=YES
PartitionName=graceful Nodes=ALL PriorityTier=1 GraceTime={grace}
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
TIME_LIMIT_PERIOD = 30  # seconds between the controller's looks at the time limits


class Slurm:
    """`tracking` decides whom a signal to a step reaches: with `linuxproc`, all that descend from
    its tasks, and with `pgid`, only each task's process group."""

    def __init__(self, hosts, tracking="linuxproc"):
        path = f"{os.environ['PATH']}:/usr/sbin"
        if not all(shutil.which(n, path=path) for n in ("slurmctld", "slurmd", "sbatch", "munged")):
            unavailable("Slurm is not installed")
        self.hosts, folder = hosts, hosts.work / "slurm"
        self.env = {"SLURM_CONF": str(folder / "slurm.conf"), "MILLRACE": MILLRACE, "PATH": path}
        folder.mkdir()
        # No test waits for as long as the grace lasts.
        limits = {"patience": PATIENCE, "grace": 10 * PATIENCE, "last": len(hosts) - 1}
        (folder / "slurm.conf").write_text(
            CONFIGURATION.format(folder=folder, tracking=tracking, **limits)
        )
        # No cgroup is used, and the hosts see none, but slurmd must know which version they are.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        munged = f"mkdir /run/munge && munged --force --key-file={folder}/munge.key"
        for host in hosts:
            host.shell(f"{munged} --seed-file=/run/seed --log-file=/run/munged.log", env=self.env)
        self.call("slurmctld")
        self.began = time.monotonic()
        for host in hosts:
            host.shell("mkdir /run/slurm-spool && slurmd", env=self.env)
        wait_for(lambda: set(self.call("sinfo --noheader --format=%T").split()) == {"idle"})

    def call(self, command):
        return self.hosts[0].shell(command, env=self.env).strip()

    def submit(self, options, arguments):
        """Runs the template, with what it prints in the file `console`. Returns the job's id."""
        template = ROOT / "pipelines/slurm.sbatch"
        return self.call(f"sbatch --parsable --output=console {options} '{template}' {arguments}")

    def job(self, job):
        words = self.call(f"scontrol show job {job}").split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def await_state(self, job):
        """Returns the job's state, once it has left its nodes."""
        busy = ("RUNNING", "SIGNALING", "COMPLETING")
        return wait_for(lambda: (state := self.job(job)["JobState"]) not in busy and state)

    def preempt(self):
        nodes = len(self.hosts)
        self.call(f"sbatch --partition=urgent --nodes={nodes} --exclusive --wrap=true")

    def hasten(self, job):
        """A requeued job would wait for two minutes."""
        # A node refuses a job that starts in the second in which it was revoked.
        self.call(f"scontrol update JobId={job} StartTime=now+2")
