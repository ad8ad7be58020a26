"""Test hosts with a process each, and a network between them that can be cut."""

import os
import signal
import subprocess
from functools import cache

from helpers.live import eventually

# A new network with no way out, and a new tree of processes that ends with its first. It needs no root.
SANDBOX = ["unshare", "--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
_NOBODY = "02:00:00:00:00:ff"  # frames for it vanish, as in a real partition: no error reaches the sender
_PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"


def _ip(*commands, within=()):
    lines = "\n".join(commands)
    subprocess.run([*within, "ip", "-batch", "-"], input=lines, text=True, check=True, env={"PATH": _PATH})


@cache
def can_sandbox():
    try:
        _ip("link add hub type bridge", "link add one type veth peer name other", within=SANDBOX)
    except (OSError, subprocess.CalledProcessError):
        return False
    return True


class Host:
    def __init__(self, name, number, folder, has_namespace):
        self.name, self.folder = name, folder / name
        self.address, self._mac = f"10.77.0.{number}" if has_namespace else "127.0.0.1", f"02:00:00:00:00:{number:02x}"
        self.process, self._within, self._launch = None, [], None
        self.folder.mkdir()
        self.log = self.folder / "log"
        if has_namespace:
            keeper = subprocess.Popen(["unshare", "--net", "sleep", "infinity"]).pid
            eventually(lambda: os.readlink(f"/proc/{keeper}/ns/net") != os.readlink("/proc/self/ns/net"), "a namespace")
            self._within = ["nsenter", f"--net=/proc/{keeper}/ns/net"]
            _ip(f"link add {name} type veth peer name eth0 netns {keeper}", f"link set {name} master hub up")
            own = f"link set eth0 address {self._mac} up", f"address add {self.address}/24 dev eth0", "link set lo up"
            _ip(*own, within=self._within)

    def start(self, *command, **variables):
        """With no arguments, it starts the same again."""
        self._launch = (command, variables) if command else self._launch
        command, variables = self._launch
        with self.log.open("a") as output:
            self.process = subprocess.Popen(
                [*self._within, *map(str, command)],
                stdout=output,
                stderr=output,
                cwd=self.folder,
                env=os.environ | {"DOUBTLINE_HOME": str(self.folder)} | variables,
            )

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def reach(self, others, can=True):
        """Whether what it sends to them arrives. What they send to it is their own matter."""
        lines = (f"neighbour replace {each.address} lladdr {each._mac if can else _NOBODY} dev eth0" for each in others)
        _ip(*lines, within=self._within)


def make_hosts(names, folder, has_namespaces):
    """With namespaces, call this only inside SANDBOX. The caller is then on the bridge, where no cut affects it."""
    if has_namespaces:
        assert os.getpid() == 1, "not in the sandbox"
        _ip("link set lo up", "link add hub type bridge", "address add 10.77.0.254/24 dev hub", "link set hub up")
    return [Host(name, number, folder, has_namespaces) for number, name in enumerate(names, 1)]
