"""A Hugging Face hub on loopback, with the tests' backbone. Its first download stops half-way."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from photos import BACKBONE
from phylon_trainers.pretrained import hub


@contextmanager
def stalling_hub(cache):
    """Gives a command's environment variables, and a function that says if it has stalled."""
    [weights] = hub.chosen([BACKBONE])
    content = hub.path_of(weights).read_bytes()
    stalled, closing = threading.Event(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("X-Repo-Commit", weights.revision)
            self.send_header("ETag", weights.sha256)
            self.send_header("Content-Length", len(content))
            self.end_headers()

        def do_GET(self):
            if not self.path.endswith(hub.FILE):
                self.send_error(404)
                return
            self.do_HEAD()
            if stalled.is_set():
                self.wfile.write(content)
            else:
                self.wfile.write(content[: len(content) // 2])
                stalled.set()
                closing.wait()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        variables = {"HF_ENDPOINT": url, "HF_HUB_CACHE": str(cache), "no_proxy": "127.0.0.1"}
        try:
            yield variables, stalled.is_set
        finally:
            closing.set()
            server.shutdown()
