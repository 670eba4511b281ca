"""Test hosts in Linux namespaces, which reach each other and nothing else.

Each host has its own address, name, processes, temporary folder and shared memory. All else on the
disk is shared, as on a cluster's file system. The bridge between the hosts is in a namespace of its
own, so the machine's network is never touched.

The namespaces have no names. Each is kept alive by a shell that reads from a pipe of ours. However
this process ends, the pipe closes, and the kernel removes the namespace and all that runs in it.
"""

import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

# These addresses are reserved for examples, and belong to no real machine.
ADDRESSES = {"anna": "192.0.2.1", "bert": "192.0.2.2", "cleo": "192.0.2.3"}
# A first run compiles the kernels, on a machine that may be busy.
PATIENCE = 600

_BOOT = """
hostname "$1"
for folder in /var/tmp /dev/shm; do mount -t tmpfs tmpfs $folder; done
printf %s "$2" > /var/tmp/hosts
echo 'hosts: files' > /var/tmp/nsswitch.conf
echo 'nameserver 127.0.0.1' > /var/tmp/resolv.conf
for file in hosts nsswitch.conf resolv.conf; do mount --bind /var/tmp/$file /etc/$file; done
ip link set lo up
"""
_ENVIRONMENT = {
    "TMPDIR": "/var/tmp",
    "OMP_NUM_THREADS": "1",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
    "RAY_USAGE_STATS_ENABLED": "0",
    # Without this, Ray's agents would look for a route to a public address to learn their own.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # A host that is cut off would stop its workers after a minute. It does more harm if they go on.
    "RAY_gcs_rpc_server_reconnect_timeout_s": str(PATIENCE),
}


def wait_until(condition, *watched):
    """Fails if it takes too long, or if one of the `watched` commands ends first."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        for command in watched:
            assert command.is_running() or condition(), command.errors()
        assert time.monotonic() < deadline, [command.errors() for command in watched]
        time.sleep(0.1)


class Command:
    def __init__(self, arguments, log):
        self._out, self._errors = log.with_suffix(".out"), log.with_suffix(".err")
        paths = os.pathsep.join(path for path in sys.path if path)
        environment = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")}
        with self._out.open("w") as out, self._errors.open("w") as errors:
            self._process = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                env=environment | _ENVIRONMENT | {"PYTHONPATH": paths},
            )

    def is_running(self):
        return self._process.poll() is None

    def errors(self):
        return self._errors.read_text()

    def output(self):
        """Waits for the command to succeed."""
        assert self._process.wait(PATIENCE) == 0, self.errors()
        return self._out.read_text()

    def failure(self):
        """Waits for the command to fail."""
        assert self._process.wait(PATIENCE) != 0, self.errors()
        return self.errors()


class _Namespaces:
    def __init__(self, kinds, script, *arguments):
        shell = ["bash", "-ec", f"{script}\necho ready\nread", "bash", *arguments]
        self._keeper = subprocess.Popen(
            ["unshare", *kinds.split(), *shell], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._keeper.stdout.readline() == b"ready\n", "namespaces need root and iproute2"
        self.pid = self._keeper.pid

    def ip(self, *commands):
        """Configures the network of this namespace, and returns what `ip` prints."""
        assert self._keeper.poll() is None
        batch = ["nsenter", f"--net=/proc/{self.pid}/ns/net", "ip", "-batch", "-"]
        return subprocess.check_output(batch, input="\n".join(commands), text=True)

    def kill(self):
        """Kills all its processes at once, and waits until they are gone."""
        if self._keeper.poll() is None:
            self._keeper.communicate()


class Host(_Namespaces):
    def __init__(self, name, bridge, port):
        self.name, self.address = name, ADDRESSES[name]
        self._bridge, self._port, self._commands = bridge, port, 0
        # As on Debian and Ubuntu, a host's own name leads to a loopback address.
        names = {"localhost": "127.0.0.1", **ADDRESSES, name: "127.0.1.1"}
        hosts = "".join(f"{address} {each}\n" for each, address in names.items())
        super().__init__("--net --uts --ipc --pid --fork --mount-proc", _BOOT, name, hosts)
        bridge.ip(
            f"link add {port} type veth peer name eth0 netns {self.pid}",
            f"link set {port} master bridge0 up",
        )
        self.ip(f"address add {self.address}/24 dev eth0", "link set eth0 up")

    def python(self, arguments):
        """Starts Python on this host, in the present folder. Its output is kept in logs/."""
        assert self._keeper.poll() is None
        kinds = {
            "net": "net",
            "uts": "uts",
            "ipc": "ipc",
            "mount": "mnt",
            "pid": "pid_for_children",
        }
        enter = [f"--{kind}=/proc/{self.pid}/ns/{file}" for kind, file in kinds.items()]
        self._commands += 1
        log = Path("logs", f"{self._port}-{self._commands}")
        log.parent.mkdir(exist_ok=True)
        folder = ["env", f"--chdir={Path.cwd()}"]
        return Command(["nsenter", *enter, *folder, sys.executable, *arguments.split()], log)

    def cut_off(self):
        """Its packets vanish, and neither side is told."""
        self._bridge.ip(f"link set {self._port} nomaster")

    def reconnect(self):
        self._bridge.ip(f"link set {self._port} master bridge0")


class Network:
    def __init__(self):
        self._bridge = _Namespaces("--net", "ip link add bridge0 up type bridge")
        self._hosts = []

    def boot(self, name):
        self._hosts.append(Host(name, self._bridge, f"{name}{len(self._hosts)}"))
        return self._hosts[-1]

    def close(self):
        for each in (*self._hosts, self._bridge):
            each.kill()
