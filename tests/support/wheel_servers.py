"""Stand-ins for a package index that wants a login, and for Cloud Storage's JSON API."""

import base64
import contextlib
import hashlib
import json
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

from google_crc32c import Checksum

from tests.support.cloud_http import serving


class _Handler(BaseHTTPRequestHandler):
    def reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Files(_Handler):
    """Where an index keeps its files, under signed URLs."""

    def do_GET(self):
        self.server.logins.append(self.headers.get("Authorization"))
        url = urlsplit(self.path)
        data = self.server.files.get(unquote(url.path[1:]))
        if data is None or url.query != f"signature={self.server.signature}":
            return self.reply(403)
        return self.reply(200, data)


class _Index(_Handler):
    def do_GET(self):
        index = self.server
        if self.headers.get("Authorization") != f"Basic {base64.b64encode(index.login).decode()}":
            return self.reply(401)
        if self.path.startswith("/files/"):
            return self.reply(302, headers={"Location": index.signed(self.path[7:])})
        links = [
            f'<a href="{index.link(name)}#sha256={sha}"{" data-yanked" * (name in index.yanked)}>'
            for name, sha in index.listed.items()
        ]
        return self.reply(200, "".join(links).encode())

    def do_POST(self):
        """Google's token endpoint."""
        self.rfile.read(int(self.headers["Content-Length"]))
        token = self.server.login.partition(b":")[2].decode()
        self.reply(200, json.dumps({"access_token": token, "expires_in": 3600}).encode())


@contextlib.contextmanager
def package_index(login, wheels):
    with serving(_Files) as store, serving(_Index) as index:
        store.files = {wheel.name: wheel.read_bytes() for wheel in wheels}
        store.logins, store.signature = [], "signed-secret"
        index.store, index.login, index.yanked = store, login.encode(), set()
        index.listed = {
            name: hashlib.sha256(data).hexdigest() for name, data in store.files.items()
        }
        index.url = f"http://127.0.0.1:{index.server_port}/simple"
        address = f"http://127.0.0.1:{store.server_port}"
        index.signed = lambda name: f"{address}/{name}?signature=signed-secret"
        index.link = lambda name: f"../../files/{name}"
        yield index


class _Storage(_Handler):
    def do_GET(self):
        url, objects = urlsplit(self.path), self.server.objects
        query = {key: value for key, [value] in parse_qs(url.query).items()}
        bucket, _, name = url.path.partition("/v1/b/")[2].partition("/o")
        name = unquote(name[1:])
        if bucket != "wheels" or (name and name not in objects):
            return self._json(404, {"error": {"code": 404, "message": "No such object or bucket"}})
        if "/o" not in url.path:
            return self._json(200, {"name": bucket})
        if name:
            sums = {"crc32c": Checksum(objects[name]), "md5": hashlib.md5(objects[name])}
            hashes = ",".join(
                f"{k}={base64.b64encode(v.digest()).decode()}" for k, v in sums.items()
            )
            data = objects[name][::-1] if self.server.garbles else objects[name]
            return self.reply(200, data, {"x-goog-hash": hashes})
        prefix = query.get("prefix", "")
        items = [
            {"name": name, "timeCreated": f"2026-01-{day:02}T00:00:00.000Z"}
            for day, name in enumerate(objects, 1)
            if name.startswith(prefix) and query["delimiter"] not in name[len(prefix) :]
        ]
        # By name, and in pages, as the service lists them.
        items.sort(key=lambda item: item["name"])
        start = int(query.get("pageToken", 0))
        more = {"nextPageToken": str(start + 2)} if items[start + 2 :] else {}
        return self._json(200, {"items": items[start : start + 2], **more})

    def _json(self, status, value):
        self.reply(status, json.dumps(value).encode(), {"Content-Type": "application/json"})


@contextlib.contextmanager
def cloud_storage(objects):
    """The bucket `wheels`, with objects in the order of their uploads."""
    with serving(_Storage) as server:
        server.objects, server.garbles = objects, False
        server.endpoint = f"127.0.0.1:{server.server_port}"
        yield server
