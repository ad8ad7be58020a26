"""A scripted OTLP receiver, Langfuse and Schema Registry, which read requests with each one's official types."""

import base64
import json
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from langfuse.api.core.pydantic_utilities import parse_obj_as
from langfuse.api.scores.types import CreateScoreRequest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

LOGS, SCORES = "/v1/logs", "/api/public/scores"
TRACED = {"trace_id": "4bf92f3577b34da6a3ce929d0e0e4736", "span_id": "00f067aa0ba902b7"}
SCHEMA_ID = 0x01020304


def attributes(holder):
    def read(value):
        inner = getattr(value, value.WhichOneof("value"))
        return list(map(read, inner.values)) if value.HasField("array_value") else inner

    return {each.key: read(each.value) for each in holder.attributes}


class Backend(ThreadingHTTPServer):
    """`fault` may answer a request in place of the service, with a status, a content type and a body."""

    def __init__(self):
        self.events, self.scores, self.schemas, self.requests = [], {}, {}, []
        self.fault = lambda path, body: None
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def answer(self, method, path, headers, body):
        if path == LOGS:
            assert headers["content-type"] == "application/x-protobuf"
            [logs] = ExportLogsServiceRequest.FromString(body).resource_logs
            self.events += logs.scope_logs[0].log_records
            return 200, "application/x-protobuf", b""
        if path.startswith(SCORES):
            if headers["authorization"] != f"Basic {base64.b64encode(b'pk-test:sk-test').decode()}":
                return _json(401, {})
            return self._delete(path.rpartition("/")[2]) if method == "DELETE" else self._score(json.loads(body))
        if method == "POST" and path.startswith("/subjects/"):
            self.schemas[path.split("/")[2]] = json.loads(body)["schema"]
            return _json(200, {"id": SCHEMA_ID})
        if path.startswith(f"/schemas/ids/{SCHEMA_ID}"):
            return _json(200, {"schema": next(iter(self.schemas.values()))})
        return _json(404, {"error_code": 404, "message": "not found"})

    def _score(self, sent):
        for fields in sent if isinstance(sent, list) else [sent]:
            score = parse_obj_as(CreateScoreRequest, fields)
            assert not score.model_extra
            self.scores[score.id, score.timestamp] = score  # both must match for an update
        return _json(202, {"message": "Accepted"})

    def _delete(self, name):
        found = [self.scores.pop(key) for key in list(self.scores) if key[0] == name]
        return (204, "", b"") if found else _json(404, {})

    def scored(self, name):
        return [each for each in list(self.scores.values()) if each.name == f"doubtline.{name}"]

    def close(self):
        self.shutdown()
        self.server_close()


def serve_backend(monkeypatch):
    monkeypatch.setenv("LANGFUSE_PUBLIC_KEY", "pk-test")
    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "sk-test")
    with closing(Backend()) as server:
        yield server


def _json(status, body):
    return status, "application/json", json.dumps(body).encode()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.path, self.headers, body))
        reply = self.server.fault(self.path, body) or self.server.answer(self.command, self.path, self.headers, body)
        with suppress(ConnectionError):  # the client may have been killed
            self.send_response(reply[0])
            self.send_header("Content-Type", reply[1])
            self.send_header("Content-Length", str(len(reply[2])))
            self.end_headers()
            self.wfile.write(reply[2])

    do_GET = do_DELETE = do_POST  # noqa: N815

    def log_message(self, *_):
        pass
