"""A Unity player: its process, and the gRPC server on loopback that it talks to."""

import errno
import os
import queue
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.util import Finalize
from pathlib import Path
from queue import SimpleQueue

import grpc

from lit_tennis.core.errors import UserError, require
from lit_tennis.core.processes import group_is_alive, kill_group, own_group

LEGACY, MODERN = "communicator_objects.UnityToExternal", "communicator_objects.UnityToExternalProto"
OK = 200
GOODBYE = b"\x0a\x03\x08\x90\x03"  # header {status: 400}, in either protocol
LOG_LINES = 15
SILENCE = (
    "Check that each agent has a Decision Requester and that its Behavior Type is Default (in a Udacity build, that "
    "its brain is External). A wrapper script must pass its arguments on. If it is only slow, raise data.task.timeout."
)
CRASH = "Its _Data folder must lie beside it. With no display, it must be headless: leave out --realtime."


class Server:
    """It listens on loopback, and passes bytes on unread. `service` tells which protocol has called."""

    def __init__(self, port: int) -> None:
        self.service: str | None = None
        self.requests: SimpleQueue[bytes] = SimpleQueue()
        self.replies: SimpleQueue[bytes] = SimpleQueue()
        handlers = [
            grpc.method_handlers_generic_handler(
                service, {"Exchange": grpc.unary_unary_rpc_method_handler(partial(self._exchange, service))}
            )
            for service in (LEGACY, MODERN)
        ]
        options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", -1)]
        self._server = grpc.server(ThreadPoolExecutor(1), handlers, options=options, maximum_concurrent_rpcs=4)
        try:
            self.port: int = self._server.add_insecure_port(f"127.0.0.1:{port}")
        except RuntimeError as error:
            raise UserError(f"port {port} is in use: stop the other trainer, or change data.task.port") from error
        self._server.start()

    def _exchange(self, service: str, request: bytes, context: grpc.ServicerContext) -> bytes:
        self.service = service
        self.requests.put(request)
        if (reply := self.replies.get()) is GOODBYE:
            self.replies.put(reply)  # for any call that is still to come
        return reply

    def close(self) -> None:
        self.replies.put(GOODBYE)
        self._server.stop(grace=0.5).wait()


class Player:
    """This launches a Unity player and talks to it. With no executable, it waits for the Editor."""

    def __init__(self, executable: Path | None, port: int, arguments: Sequence[str], timeout: float) -> None:
        self.timeout = timeout
        self.process: subprocess.Popen[bytes] | None = None
        self.server = Server(port)
        self._folder = Path(tempfile.mkdtemp(prefix="lit-tennis-player-"))
        self._started = time.time()
        # Threads are joined before `atexit` runs, and the server's would wait for ever for a reply to send.
        self._closing = Finalize(None, self._stop, exitpriority=0)
        threading._register_atexit(self.close)  # type: ignore[attr-defined]
        if executable:
            self._launch(executable, arguments)

    def receive(self) -> bytes:
        deadline = time.monotonic() + self.timeout
        while True:
            with suppress(queue.Empty):
                return self.server.requests.get(timeout=0.1)
            # A wrapper script may start the player in the background, and end well.
            if (
                self.process
                and (code := self.process.poll()) is not None
                and (code or not group_is_alive(self.process))
            ):
                how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
                raise self.error(f"{how} in mid-run." if self.server.service else f"{how} before it connected. {CRASH}")
            if time.monotonic() > deadline:
                what = "sent nothing" if self.server.service else f"did not connect to port {self.server.port}"
                raise self.error(f"{what} for {self.timeout:g} s. {SILENCE}")

    def exchange(self, order: bytes) -> bytes:
        self.server.replies.put(order)
        return self.receive()

    def error(self, what_it_did: str) -> UserError:
        logs = [*sorted(self._folder.iterdir()), Path("unity-environment.log")]  # the last is a Udacity build's own
        fresh = [log for log in logs if log.is_file() and log.stat().st_mtime >= self._started - 1]
        lines = [line for log in fresh for line in log.read_text(errors="replace").splitlines()[-LOG_LINES:]]
        tail = "".join(f"\n  | {line[:300]}" for line in lines if line.strip())
        return UserError(f"the Unity player {what_it_did}" + (tail and f"\nIts log ends:{tail}"))

    def close(self) -> None:
        self._closing()

    def _launch(self, executable: Path, arguments: Sequence[str]) -> None:
        port = str(self.server.port)
        flags = ["--port", port, "--mlagents-port", port, "-logFile", str(self._folder / "player.log")]
        direct = ",".join(filter(None, [os.environ.get("no_proxy"), "localhost,127.0.0.1"]))  # gRPC obeys proxies
        try:
            with (self._folder / "console.log").open("wb") as console:
                self.process = subprocess.Popen(
                    [executable, *flags, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=subprocess.STDOUT,
                    env=os.environ | {"no_proxy": direct, "no_grpc_proxy": direct},
                    **own_group(),  # Ctrl-C must not reach it before we save, and a script's children go too
                )
        except OSError as error:
            self.close()
            hint = " Is it a build for another system, or a script with no #! line?" * (error.errno == errno.ENOEXEC)
            raise UserError(f"cannot start {executable}: {error.strerror}.{hint}") from error

    def _stop(self) -> None:
        try:
            self.server.close()
            if self.process:
                with suppress(subprocess.TimeoutExpired):
                    self.process.wait(1.5)
        finally:
            if self.process:
                kill_group(self.process)
            shutil.rmtree(self._folder, ignore_errors=True)


def find_executable(name: str) -> Path:
    """Find a build from its executable, with or without `.x86_64` or `.exe`, or from a macOS bundle."""
    path = Path(name).expanduser().absolute()
    candidates = [path, Path(f"{path}.x86_64"), Path(f"{path}.exe"), *sorted(path.glob("Contents/MacOS/*"))]
    found = next((candidate for candidate in candidates if candidate.is_file()), None)
    if found is None:
        require(not path.is_dir(), f"{name} is a folder: name the executable in it, such as Tennis.x86_64")
        raise UserError(f"there is no Unity build at {path}")
    require(os.access(found, os.X_OK), f"{found} is not executable: run chmod +x on it")
    return found
