"""The gRPC server that a player dials. In both protocols each request is a report, and its reply the next order."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue

import grpc

from lit_tennis.core.errors import UserError

LEGACY, MODERN = "communicator_objects.UnityToExternal", "communicator_objects.UnityToExternalProto"
OK = 200
GOODBYE = b"\x0a\x03\x08\x90\x03"  # header {status: 400}, in either protocol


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
