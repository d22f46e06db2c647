"""A gate in a thread of its own, which is how every command, the addon and the Python API run one.

The module is light to import: the thread loads mitmproxy, while a sandboxed command may already be starting.
"""

import gc
import resource
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING

from exitgate import faults
from exitgate.errors import StartError, UserError
from exitgate.gate.settings import GateSettings
from exitgate.network.listen import GateSockets
from exitgate.policy.model import Policy
from exitgate.terminal import warn

if TYPE_CHECKING:
    import asyncio

    from exitgate.server.control.listener import ControlListener
    from exitgate.server.lifecycle import MakeGate, RunningGate


class BackgroundGate:
    def __init__(
        self,
        settings: GateSettings,
        sockets: GateSockets,
        *,
        make_gate: "MakeGate | None" = None,
        control: "ControlListener | None" = None,
        owns_process: bool = True,
    ) -> None:
        """It closes the sockets. With `owns_process`, it also tunes the process for a gate."""
        self.failure: UserError | None = None
        self._settings = settings
        self._sockets = sockets
        self._make_gate = make_gate
        self._control = control
        self._owns_process = owns_process
        self._thread = threading.Thread(target=self._main, name="gate", daemon=True)
        self._started: Future[RunningGate] = Future()
        self._is_awaited = False
        self._lock = threading.RLock()  # A signal's handler may interrupt its holder.
        self._loop: asyncio.AbstractEventLoop | None = None
        self._began = self._stopping = False
        self._drain_seconds = 0.0

    def start(self, *, wait: bool = False) -> None:
        """With `wait`, it returns once the gate serves, and raises UserError if that fails."""
        self._is_awaited = wait
        self._thread.start()
        if wait:
            self._started.result()

    def call[T](self, function: "Callable[[RunningGate], T]") -> Future[T]:
        """Calls it in the gate's thread. The future is cancelled if the gate is not serving."""
        result: Future[T] = Future()

        def run() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(function(self._started.result()))
                except Exception as error:
                    result.set_exception(error)

        if not (self._started.done() and self._in_thread(run)):
            result.cancel()
        return result

    @property
    def policy(self) -> Policy:
        """The one in force. It does not wait for the gate to start."""
        if self._started.done() and not self._started.exception():
            return self._started.result().gate.snapshot.policy
        return self._settings.policy

    def when_serving(self, function: Callable[[], object]) -> None:
        """Calls it in the gate's thread, once the `start` record is written. Never, if the gate fails."""
        self._started.add_done_callback(lambda _: self._in_thread(function))

    def capture(self, listener: socket.socket) -> None:
        """One more listener for clients that take the gate for the origin."""
        self.when_serving(lambda: self._started.result().server.capture(listener))

    def ask_to_stop(self, drain_seconds: float = 0) -> bool:
        """Requests under way get that long. Asking again ends the wait. False if the gate is not serving."""
        with self._lock:
            again, self._stopping = self._stopping, True
            self._drain_seconds = self._drain_seconds if again else drain_seconds
        return self._in_thread(lambda: (self._hurry if again else self._stop).set())

    def stop(self, drain_seconds: float = 0) -> None:
        """Does not wait for a gate that has not begun to serve, and that then never will."""
        if self.ask_to_stop(drain_seconds):
            self.join()
        elif self._settings.job and not self._began:
            from exitgate.server.chain import chain

            # Or `--job last` would be the run before.
            with suppress(StartError), chain(self._settings, self._sockets):
                self._began = True

    def join(self) -> None:
        # In steps: a signal that comes just before a wait begins is not handled until that ends.
        while self._thread.is_alive():
            self._thread.join(0.2)

    def _in_thread(self, function: Callable[[], object]) -> bool:
        with self._lock:
            if self._loop:
                self._loop.call_soon_threadsafe(function)
            return self._loop is not None

    def _main(self) -> None:
        try:
            import uvloop

            uvloop.run(self._serve())
        except Exception as error:
            self.failure = failure = (
                error if isinstance(error, UserError) else StartError(faults.report(error).why)
            )
            self._sockets.close()
            if self._is_awaited and not self._started.done():
                self._settings.audit.close()
                self._started.set_exception(failure)
            elif failure is error:
                warn(str(error))

    async def _serve(self) -> None:
        import asyncio

        from exitgate.server.lifecycle import serving

        self._stop, self._hurry = asyncio.Event(), asyncio.Event()
        with self._lock:
            if self._stopping:
                return
            self._loop, self._began = asyncio.get_running_loop(), True
        try:
            async with serving(
                self._settings, self._sockets, self._make_gate, self._stop.is_set, self._control
            ) as running:
                if self._owns_process:
                    _tune_process()
                self._started.set_result(running)
                await self._stop.wait()
                await running.server.stop(self._drain_seconds, self._hurry)
        finally:
            with self._lock:
                self._loop = None


def _tune_process() -> None:
    gc.freeze()  # The modules and the policy: going over them all would hold every request up.
    # The usual soft limit of 1,024 descriptors is below what --max-connections promises.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
