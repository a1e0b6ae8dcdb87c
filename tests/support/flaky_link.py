"""A relay on loopback that cuts connections to a test's own PostgreSQL server."""

import contextlib
import select
import socket
import socketserver
import threading


class FlakyLink(socketserver.ThreadingTCPServer):
    """`cuts(data, is_answer)` says whether to drop what was sent, and the connection with it."""

    daemon_threads = True
    block_on_close = False

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.cuts = lambda data, is_answer: False
        self._port = port

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def url(self, direct):
        return direct.replace(f":{self._port}/", f":{self.server_address[1]}/")

    def finish_request(self, client, _):
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self._port)) as server,
        ):
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                sender = select.select([client, server], [], [])[0][0]
                data = sender.recv(2**20)
                if not data or self.cuts(data, sender is server):
                    return
                (client if sender is server else server).sendall(data)
