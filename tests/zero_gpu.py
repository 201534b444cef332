"""A stand-in for ZeroGPU's scheduler, so that the real `spaces` package forks the app as it does on a Space."""

import contextlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

# There is no GPU to hand to the fork, and every lap ends a slice.
APP = (
    sys.executable,
    "-c",
    """
import spaces.zero.torch as gpu
from faceshell.ui import app, zero_gpu
gpu.init = gpu.move = lambda *args, **options: None
zero_gpu.WORK = 0
app.serve()
""",
)


class Scheduler(BaseHTTPRequestHandler):
    def do_POST(self):
        _, _, route, query, _ = urlsplit(self.path)
        status, answer = 200, {"idle": True, "nvidiaIndex": 0, "nvidiaUUID": "GPU-0", "allowToken": "go"}
        if route == "/schedule":
            self.server.slices_left -= 1
            if self.server.slices_left < 0:
                status, answer = 429, {"left": 3, "wait": 3600}
        self.server.calls.append((route, dict(parse_qsl(query))))
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def scheduler():
    """The server, and the variables that point a Space at it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Scheduler) as server:
        server.calls, server.slices_left = [], 1000
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield (
            server,
            {"SPACES_ZERO_GPU": "true", "SPACES_ZERO_DEVICE_API_URL": f"http://127.0.0.1:{server.server_port}"},
        )
        server.shutdown()
