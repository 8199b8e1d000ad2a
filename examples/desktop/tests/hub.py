"""A local server in the place of Hugging Face, which has one file under every name."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hub(ThreadingHTTPServer):
    """It sends half of the file, and the rest once `resume` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Answer)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.file, self.requests, self.resume = bytes(2_000_000), [], threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Answer(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        self.send_response(200)
        self.send_header("Content-Length", len(self.server.file))
        self.send_header("ETag", hashlib.sha256(self.server.file).hexdigest())
        self.send_header("X-Repo-Commit", "1" * 40)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        half = len(self.server.file) // 2
        self.wfile.write(self.server.file[:half])
        self.server.resume.wait(120)
        self.wfile.write(self.server.file[half:])
