"""nginx over TLS, with git, an event stream and a model behind it.

What is timed, but for the package index, answers 401 unless the real secret came, so each 200 shows a swap.
"""

import subprocess
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import trustme

from bench._proxies import conversation
from bench._proxies.content import write_content
from bench._proxies.namespace import HOST
from bench._proxies.process import serve

SECRET = "tok_" + "Mad3UpF0rTheBenchQ7xZk2Vw9LpR4sYc8Jd"
EVENTS, EVENT_SECONDS = 200, 0.005
_MODEL_EVENT_SECONDS = 0.01
_BACKEND_PORT, _SMALL_PORT = 9000, 9001

_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    types {{ text/html html; }}
    default_type application/octet-stream;
    keepalive_requests 1000000;
    map_hash_bucket_size 128;
    map $http_authorization $stranger {{ "Bearer {secret}" 0; default 1; }}
    server {{ listen 127.0.0.1:{small}; root {root}; try_files /api/small =404; }}
    server {{
        listen 127.0.0.1:443 ssl http2 backlog=1024;
        ssl_protocols TLSv1.3;
        ssl_certificate origin.pem; ssl_certificate_key origin.pem;
        ssl_session_cache shared:sessions:10m;
        root {root};
        location /simple/ {{ }}
        location /api/ {{ if ($stranger) {{ return 401; }} }}
        location /api/items/ {{
            if ($stranger) {{ return 401; }}
            try_files /api/small =404; error_page 405 =200 /api/small;
        }}
        # Through a proxy, nginx reads the whole body before it answers.
        location /api/items/whole/ {{
            if ($stranger) {{ return 401; }}
            client_body_buffer_size 1m; proxy_pass_request_body off; proxy_set_header Content-Length "";
            proxy_method GET; proxy_pass http://127.0.0.1:{small};
        }}
        location = /api/drip {{ alias {root}/api/text; limit_rate_after 1k; limit_rate 1; }}
        location = /api/echo {{ return 200 $http_authorization; }}
        location / {{
            if ($stranger) {{ return 401; }}
            proxy_pass http://127.0.0.1:{backend}; proxy_buffering off; client_body_buffer_size 1m;
        }}
    }}
}}
"""


@contextmanager
def origin(directory: Path) -> Iterator[Path]:
    """Gives the file of the CA that vouches for it."""
    directory.mkdir()
    write_content(directory / "www")
    ca = trustme.CA()
    ca.cert_pem.write_to_path(directory / "ca.pem")
    ca.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(directory / "origin.pem")
    settings = _NGINX.format(secret=SECRET, root=directory / "www", backend=_BACKEND_PORT, small=_SMALL_PORT)
    (directory / "nginx.conf").write_text(settings)
    handler = type("Handler", (_Backend,), {"repository": directory / "www" / "work"})
    with ThreadingHTTPServer(("127.0.0.1", _BACKEND_PORT), handler) as backend:
        threading.Thread(target=backend.serve_forever, daemon=True).start()
        with serve(["nginx", "-e", "stderr", "-p", directory, "-c", "nginx.conf"], 443, directory):
            yield directory / "ca.pem"
        backend.shutdown()


class _Backend(BaseHTTPRequestHandler):
    repository: Path
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if self.path == "/events":
            self._events()
        else:
            self._git("advertisement", b"", "--advertise-refs")

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == conversation.PATH:
            self._model(body)
        else:
            self._git("result", body)

    def _model(self, transcript: bytes) -> None:
        """Its head says what came."""
        self._begin("text/event-stream", Received=str(zlib.crc32(transcript)))
        for event in conversation.reply_events():
            time.sleep(_MODEL_EVENT_SECONDS)
            self.wfile.write(event)

    def _events(self) -> None:
        """Each says when it was sent."""
        self._begin("text/event-stream")
        for _ in range(EVENTS):
            time.sleep(EVENT_SECONDS)
            self.wfile.write(b"data: %.7f\n\n" % time.monotonic())

    def _git(self, kind: str, asked: bytes, *flags: str) -> None:
        self._begin(f"application/x-git-upload-pack-{kind}")
        command = ["env", "GIT_PROTOCOL=version=2", "git", "upload-pack", "--stateless-rpc", *flags]
        subprocess.run([*command, self.repository], input=asked, stdout=self.connection.fileno(), check=True)

    def _begin(self, content_type: str, **headers: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass
