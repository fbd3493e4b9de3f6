"""Runs the benchmark in namespaces of its own.

Several peers listen on every address and check no credentials, so they get a network with only a loopback device.
In a private process table, all processes but the driver belong to the system being measured, and none outlives the run.
"""

import os
import socket
import sys

from .workspace import call

MARKER = "QUERN_BENCH_ISOLATED"
# A second address of the loopback device, for servers that refuse 127.0.0.1.
PRIVATE_ADDRESS = "10.99.0.1"


def is_isolated() -> bool:
    return MARKER in os.environ


def restart_isolated() -> None:
    unshare = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if os.geteuid() != 0:
        unshare.append("--map-root-user")
    # The shell stays as process 1, to reap daemons.
    init = ["sh", "-c", '"$@"; exit $?', "init"]
    os.execvpe("unshare", [*unshare, *init, *sys.orig_argv], os.environ | {MARKER: "1"})


def configure_network() -> None:
    socket.sethostname("localhost")
    call("ip", "link", "set", "lo", "up")
    call("ip", "address", "add", f"{PRIVATE_ADDRESS}/32", "dev", "lo")
