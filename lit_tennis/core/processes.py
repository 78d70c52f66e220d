"""Signals and child processes, in calls that Windows has too."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil


def stop_signals() -> list[int]:
    """Return Ctrl-C, a request to end, a closed terminal, and Windows' Ctrl-Break."""
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
    under_nohup = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [number for number in numbers if not (under_nohup and number == signal.SIGHUP)]


def python_command(module: str) -> list[str]:
    """Return the command for one of our modules. `python -m` would let the working folder shadow a library."""
    here = str(Path(__file__).parents[2])
    program = f"import runpy, sys; sys.path.append({here!r}); runpy.run_module({module!r}, None, '__main__', True)"
    return [sys.executable, "-P", "-c", program]


def own_group() -> dict[str, Any]:
    """Return `Popen` arguments for a child that the terminal's Ctrl-C does not reach."""
    return {"start_new_session": True, "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)}


def ask_to_stop(process: subprocess.Popen[bytes]) -> None:
    """Ask a child in its own group to stop. On Windows, `terminate` would give it no time to save."""
    process.send_signal(getattr(signal, "CTRL_BREAK_EVENT", signal.SIGTERM))


def group_is_alive(process: subprocess.Popen[bytes]) -> bool:
    if not hasattr(os, "killpg"):
        return process.poll() is None
    try:
        os.killpg(process.pid, 0)
    except OSError:
        return False
    return True


def kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError, psutil.Error):
        if hasattr(os, "killpg"):  # which also finds a child whose parent has ended
            os.killpg(process.pid, signal.SIGKILL)
        elif process.poll() is None:
            for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                member.kill()
    process.wait()
