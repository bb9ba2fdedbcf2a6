"""Processes that meet on loopback."""

import socket
import sys

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}


def torchrun(count):
    standalone = "--standalone", "--local-addr", "127.0.0.1"
    return sys.executable, "-m", "torch.distributed.run", *standalone, "--nproc-per-node", count


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
