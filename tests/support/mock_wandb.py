"""A stand-in for a W&B server on loopback, which records what it is sent and fails on request."""

import base64
import collections
import dataclasses
import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

KEY = "0123456789abcdef" * 2 + "deadbeef"
HISTORY = "wandb-history.jsonl"
PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")


@dataclasses.dataclass
class Run:
    name: str
    project: str
    entity: str
    inputs: dict = dataclasses.field(default_factory=dict)
    files: dict = dataclasses.field(default_factory=lambda: collections.defaultdict(dict))
    exit_codes: list = dataclasses.field(default_factory=list)
    conflicts: int = 0

    def store(self, name, offset, content):
        lines = self.files[name]
        for number, line in enumerate(content, offset):
            self.conflicts += name == HISTORY and lines.get(number, line) != line
            lines[number] = line

    def lines(self, name):
        lines = dict(self.files[name])
        assert sorted(lines) == list(range(len(lines))), "there is a gap"
        return [lines[number] for number in range(len(lines))]

    def rows(self):
        """NaN becomes a string, so that it compares equal to itself."""
        assert self.conflicts == 0, "a row was replaced by another"
        return [json.loads(line, parse_constant=str) for line in self.lines(HISTORY)]

    def summary(self):
        return json.loads(self.lines("wandb-summary.json")[0], parse_constant=str)

    def output(self):
        return [line.split(" ", 1)[1].rstrip("\n") for line in self.lines("output.log")]

    def config(self):
        wrapped = json.loads(self.inputs["config"])
        return {key: entry["value"] for key, entry in wrapped.items() if key != "_wandb"}

    def axes(self):
        """Each defined key's axis and flags."""
        entries = json.loads(self.inputs["config"])["_wandb"]["value"]["m"]
        return {
            entry["1"]: (entries[entry["5"] - 1]["1"] if "5" in entry else None, sorted(entry["6"]))
            for entry in entries
        }

    def bucket(self):
        tail = self.lines(HISTORY)[-1:]
        return {
            "id": f"storage:{self.name}",
            "name": self.name,
            "displayName": self.inputs.get("displayName"),
            "project": {
                "id": "1",
                "name": self.project,
                "entity": {"id": "1", "name": self.entity},
            },
            "config": self.inputs.get("config", "{}"),
            "summaryMetrics": self.files["wandb-summary.json"].get(0, "{}"),
            "historyLineCount": len(self.files[HISTORY]),
            "logLineCount": len(self.files["output.log"]),
            "eventsLineCount": 0,
            "historyTail": json.dumps(tail),
            "eventsTail": "[]",
            "tags": self.inputs.get("tags", []),
            "wandbConfig": '{"t": {}}',
        }


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def reply(self, status, value, headers=()):
        body = json.dumps(value).encode()
        self.send_response(status)
        for header in (
            ("Content-Type", "application/json"),
            ("Content-Length", len(body)),
            ("X-Wandb-Server", "gorilla"),
            *headers,
        ):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    def do_CONNECT(self):
        """As the tests' proxy, it is where a request for any other host ends."""
        self.server.requests[self.path] += 1
        self.send_error(403)

    def do_PUT(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.reply(200, {})

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        service = "graphql" if self.path == "/graphql" else "stream"
        credentials = self.headers.get("Authorization", "")
        with server.lock:
            server.requests[service] += 1
            queue = server.faults[service]
            fault = queue.pop(0) if queue else server.outage
            if credentials != "Basic " + base64.b64encode(f"api:{server.key}".encode()).decode():
                fault = 401
            if fault in (None, "lose the reply"):
                answer = (
                    server.query(body) if service == "graphql" else server.stream(self.path, body)
                )
        if fault is None:
            self.reply(200, answer)
        elif fault == "absent":
            self.send_error(404)
        elif fault == "metric limit":
            self.reply(400, {}, [("x-wandb-error-code", "run_metric_limit_exceeded")])
        elif isinstance(fault, int):
            # As a careless proxy might, it quotes the credentials.
            quoted = f"{credentials} {base64.b64decode(credentials[6:]).decode()}"
            headers = [("Retry-After", server.retry_after)] if server.retry_after else []
            self.reply(fault, {"errors": [{"message": f"no luck for {quoted}"}]}, headers)
        else:
            if fault == "stall":
                server.ending.wait()
            self.hang_up()


class Server(ThreadingHTTPServer):
    """A fault is a status, "drop", "lose the reply" (after storing the request), "stall",
    "absent" (the 404 of something in front of the server) or "metric limit".

    `faults` has those for each service's next requests, and `outage` one for all the others."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        self.key, self.outage, self.retry_after = KEY, None, None
        self.faults = {"graphql": [], "stream": []}
        self.requests = collections.Counter()
        self.runs = {}
        self.lock, self.ending = threading.Lock(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def __exit__(self, *details):
        self.ending.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Clients are killed in mid-request on purpose."""

    @property
    def run(self):
        (only,) = self.runs.values()
        return only

    def environment(self, **changes):
        """Keeps any client on this server, with its telemetry off, and shortens its waits."""
        return {
            "WANDB_BASE_URL": self.url,
            "WANDB_API_KEY": KEY,
            "WANDB_ERROR_REPORTING": "false",
            "WANDB__DISABLE_STATS": "true",
            "WANDB__GRAPHQL_RETRY_WAIT_MIN_SECONDS": "0.01",
            "WANDB__FILE_STREAM_RETRY_WAIT_MIN_SECONDS": "0.01",
            "WANDB__FILE_STREAM_TRANSMIT_INTERVAL": "0.1",
            **dict.fromkeys(PROXIES, f"http://{self.host}"),
            "no_proxy": "127.0.0.1,localhost",
            "NO_PROXY": "127.0.0.1,localhost",
            **changes,
        }

    def upsert(self, query, variables):
        # By the mutation's own field names, whatever a client calls its variables.
        pairs = re.findall(r"(\w+)\s*:\s*\$(\w+)", query.partition("input")[2])
        given = {field: variables[name] for field, name in pairs if variables.get(name)}
        name = given.get("name") or given["id"].removeprefix("storage:")
        if name not in self.runs:
            self.runs[name] = Run(name, given["modelName"], given.get("entityName", "someone"))
        self.runs[name].inputs.update(given)
        return {"upsertBucket": {"bucket": self.runs[name].bucket(), "inserted": True}}

    def query(self, body):
        query, variables = body["query"], body.get("variables") or {}
        if "upsertBucket" in query:
            return {"data": self.upsert(query, variables)}
        if "historyLineCount" in query:
            run = self.runs.get(variables["name"])
            return {"data": {"model": run and {"bucket": run.bucket()}}}
        if "createRunFiles(" in query:
            files = [{"name": n, "uploadUrl": f"{self.url}/upload"} for n in variables["files"]]
            return {"data": {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}}
        probe = {"fields": [{"name": "createRunFiles"}], "inputFields": []}
        probes = {alias: probe for alias in re.findall(r"(\w+)\s*:\s*__type", query)}
        viewer = {"id": "1", "entity": "someone", "username": "someone", "teams": {"edges": []}}
        return {"data": {"viewer": viewer, "serverInfo": {"features": []}, **probes}}

    def stream(self, path, body):
        _, files, entity, project, name, last = map(unquote, path.split("/"))
        run = self.runs[name]
        assert (files, entity, project, last) == ("files", run.entity, run.project, "file_stream")
        for file, part in body.get("files", {}).items():
            run.store(file, part["offset"], part["content"])
        if body.get("complete"):
            run.exit_codes.append(body["exitcode"])
        return {}
