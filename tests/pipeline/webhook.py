"""An HTTP server on loopback that takes notifications and heartbeats."""

import contextlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

SECRET = "s3cr3tT0k3n"


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.on_request()
        is_too_long = len(message.get("message", "")) > self.server.longest_message
        status = 400 if is_too_long else self.server.status
        if status == 200:
            self.server.messages.append(message)
        self.answer(status)

    def do_GET(self):
        self.server.pings += 1
        self.answer(self.server.status)

    def answer(self, status):
        reply = b"ok" if status == 200 else f"no such hook: {self.path}".encode()
        self.send_response(status)
        self.send_header("Content-Length", len(reply))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def webhook():
    with (
        mock.patch.dict(os.environ, NO_PROXY="127.0.0.1", no_proxy="127.0.0.1"),
        ThreadingHTTPServer(("127.0.0.1", 0), Webhook) as server,
    ):
        server.status, server.longest_message, server.on_request = 200, 1 << 20, lambda: None
        server.messages, server.pings = [], 0
        server.url = f"json://user:{SECRET}@127.0.0.1:{server.server_port}/hooks/{SECRET}"
        server.ping_url = f"http://127.0.0.1:{server.server_port}/ping/{SECRET}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def titles(hook):
    return [message["title"].removeprefix("raiden-perf: ") for message in hook.messages]
