"""Nodes in network and mount namespaces of their own, joined by a router in this process that delays every packet."""

import fcntl
import os
import select
import socket
import struct
import subprocess
import threading
import time
from collections import deque
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
_MTU = 65000  # large packets, so that a router in Python keeps up


def address_of(number):
    return f"10.77.0.{number}"


class Node:
    """What it writes under `private`, and in /dev/shm, no other node sees."""

    def __init__(self, number, private, environment):
        self.address, self._private, self._environment = address_of(number), private, environment
        mounts = 'mount -t tmpfs none "$0" && mount -t tmpfs none /dev/shm && echo && exec cat'
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen(["unshare", "--net", "--mount", "sh", "-c", mounts, private], **pipes)
        self._holder.stdout.readline()
        self.device, name = os.open("/dev/net/tun", os.O_RDWR), f"tuner{number}"
        fcntl.ioctl(self.device, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _TUN_WITHOUT_HEADER))
        subprocess.run(["ip", "link", "set", name, "netns", str(self._holder.pid)], check=True)
        self.run(["ip", "address", "add", f"{self.address}/24", "dev", name])
        self.run(["ip", "link", "set", name, "mtu", str(_MTU), "up"])
        self.run(["ip", "link", "set", "lo", "up"])

    def path(self, name):
        return Path(f"/proc/{self._holder.pid}/root{self._private}", name)

    def read(self, name):
        return self.path(name).read_text() if self.path(name).exists() else ""

    def run(self, command):
        return subprocess.run(self._inside(command), check=True, capture_output=True, text=True).stdout

    def start(self, command, log=None):
        output = os.open(self.path(log), os.O_WRONLY | os.O_CREAT) if log else None
        return subprocess.Popen(self._inside(command), env=self._environment, stdout=output, stderr=output)

    def processes(self):
        """Only this script has started anything in the namespace."""
        own = os.readlink(f"/proc/{self._holder.pid}/ns/net")
        for process in psutil.process_iter():
            with suppress(OSError):
                if os.readlink(f"/proc/{process.pid}/ns/net") == own:
                    yield process

    def close(self):
        for process in list(self.processes()):
            with suppress(psutil.Error):
                process.kill()

    def _inside(self, command):
        return ["nsenter", f"--target={self._holder.pid}", "--net", "--mount", "env", "-C", self._private, *command]


class Network:
    def __init__(self, delay_s, private, environment):
        self._delay_s, self._private, self._environment = delay_s, private, {**environment, "PYTHONUNBUFFERED": "1"}
        self._nodes, self._cut = [], set()

    def __enter__(self):
        threading.Thread(target=self._route, daemon=True).start()
        return self

    def __exit__(self, *error):
        for node in self._nodes:
            node.close()

    def add_node(self):
        self._nodes = [*self._nodes, Node(len(self._nodes) + 1, self._private, self._environment)]
        return self._nodes[-1]

    @contextmanager
    def cut_off(self, node):
        self._cut.add(node.device)
        try:
            yield
        finally:
            self._cut.remove(node.device)

    def _route(self):
        on_the_way = deque()
        while True:
            devices = {socket.inet_aton(node.address): node.device for node in self._nodes}
            wait_s = max(on_the_way[0][0] - time.monotonic(), 0) if on_the_way else 0.05
            with suppress(OSError):
                for source in select.select(devices.values(), [], [], wait_s)[0]:
                    packet = os.read(source, _MTU)
                    target = devices.get(packet[16:20])
                    if target and self._cut.isdisjoint((source, target)):
                        on_the_way.append((time.monotonic() + self._delay_s, target, packet))
                while on_the_way and on_the_way[0][0] <= time.monotonic():
                    os.write(*on_the_way.popleft()[1:])
