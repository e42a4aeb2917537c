"""Act as `python -m MODULE ARGS`, which the fork server runs: `client.py SOCKET MODULE ARGS...`."""

import json
import os
import signal
import socket
import sys

if __name__ == "__main__":
    socket_path, *arguments = sys.argv[1:]
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(socket_path)
        socket.send_fds(connection, [b"\0"], [0, 1, 2, os.open(".", os.O_RDONLY)])
        connection.sendall(json.dumps([arguments, dict(os.environ)]).encode() + b"\n")
        exit_status = connection.recv(1)
    if not exit_status:  # a signal ended the forked process
        os.kill(os.getpid(), signal.SIGKILL)
    sys.exit(exit_status[0])
