"""A remote shell for the test hosts, in the place of sshd and ssh.

    hosts_shell.py serve SHARED_FOLDER...   is process 1 of a host, until its standard input ends
    hosts_shell.py HOST COMMAND...          runs the command there

As under ssh, the command descends from the host's server, in a session of its own and with a bare
environment. Only its standard streams and its exit status cross the network, and no signal does.
"""

import contextlib
import os
import select
import signal
import socket
import struct
import subprocess
import sys

PORT = 514
FRAME = struct.Struct("<BI")
COMMAND, STATUS = 3, 4  # Kinds of frame. Those below are the standard streams.
PRIVATE_FOLDERS = ("/tmp", "/var/tmp", "/run", "/dev/shm")
HOME = "/run/home"


def send(peer, kind, content):
    peer.sendall(FRAME.pack(kind, len(content)) + content)


def receive(peer):
    header = peer.recv(FRAME.size, socket.MSG_WAITALL)
    if len(header) < FRAME.size:
        raise ConnectionError("the connection was closed")
    kind, size = FRAME.unpack(header)
    return kind, peer.recv(size, socket.MSG_WAITALL) if size else b""


def mount(*words, **options):
    subprocess.run(["mount", "--no-mtab", "--no-canonicalize", *words], check=True, **options)


def mount_own_folders(shared):
    # A shared folder may lie under a private one, so it is opened before that hides it.
    opened = {folder: os.open(folder, os.O_PATH) for folder in sorted(shared)}
    for folder in PRIVATE_FOLDERS:
        mount("-t", "tmpfs", "tmpfs", folder)
    for folder, descriptor in opened.items():
        if not os.path.exists(folder):
            os.makedirs(folder)
            mount("--bind", f"/proc/self/fd/{descriptor}", folder, pass_fds=[descriptor])
        os.close(descriptor)
    os.mkdir(HOME)
    # This one shows the host's own interfaces, and none of the machine's cgroups.
    mount("-t", "sysfs", "sysfs", "/sys")


def run_for(peer):
    process = subprocess.Popen(
        receive(peer)[1],
        shell=True,
        bufsize=0,
        cwd=HOME,
        env={"PATH": os.environ["PATH"], "HOME": HOME, "USER": "root", "LOGNAME": "root"},
        start_new_session=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    outputs = {process.stdout: 1, process.stderr: 2}
    while outputs:
        for source in select.select([peer, *outputs], [], [])[0]:
            if source is peer:
                content = receive(peer)[1]
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.write(content) if content else process.stdin.close()
            elif content := source.read(1 << 16):
                send(peer, outputs[source], content)
            else:
                del outputs[source]
    status = process.wait()
    send(peer, STATUS, bytes([status if status >= 0 else 255]))
    # To close with input unread would reset the connection, and the status could be lost.
    while peer.recv(1 << 16):
        pass


def serve(shared):
    assert os.getpid() == 1, "the mounts are for a new host only"
    mount_own_folders(shared)
    listener = socket.create_server(("", PORT))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # which reaps the host's orphans
    print("ready", flush=True)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        with listener.accept()[0] as peer:
            if os.fork() == 0:
                try:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    run_for(peer)
                finally:
                    os._exit(0)


def call(host, command):
    """Fails in ssh's words, from which Millrace learns which host was lost."""
    try:
        peer = socket.create_connection((host, PORT))
    except OSError as error:
        print(f"ssh: connect to host {host} port {PORT}: {error.strerror}", file=sys.stderr)
        return 255
    try:
        return relay(peer, command)
    except OSError:
        print(f"Connection to {host} closed by remote host.", file=sys.stderr)
        return 255


def relay(peer, command):
    send(peer, COMMAND, os.fsencode(command))
    sources = [peer, 0]
    while True:
        for source in select.select(sources, [], [])[0]:
            if source is peer:
                kind, content = receive(peer)
                if kind == STATUS:
                    return content[0]
                os.write(kind, content)
            else:
                send(peer, 0, content := os.read(0, 1 << 16))
                if not content:
                    sources.remove(0)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(sys.argv[2:])
    else:
        sys.exit(call(sys.argv[1], " ".join(sys.argv[2:])))
