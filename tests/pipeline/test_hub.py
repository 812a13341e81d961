"""Downloads, from a stand-in for the hub on loopback."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

COMMIT = "c0ffee" * 6 + "c0ff"
EVAL = ("eval", "someone/tiny", "--data", "data/val.bin")


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def do_HEAD(self):
        hub = self.server
        hub.requests.append((self.command, self.path, self.headers))
        repository, _, rest = self.path.partition("/resolve/")
        name = rest.partition("/")[2] if rest else self.path.removeprefix("/storage/")
        if rest and (
            repository != "/someone/tiny" or self.headers["Authorization"] != hub.authorization
        ):
            return self.answer(401)
        if name not in hub.files:
            return self.answer(404, x_repo_commit=COMMIT)
        content = hub.files[name]
        etag = f'"{hashlib.sha256(content).hexdigest()}"'
        if rest and name.endswith(".safetensors"):
            elsewhere = f"http://localhost:{hub.server_port}/storage/{name}"
            return self.answer(
                302,
                location=elsewhere,
                x_repo_commit=COMMIT,
                x_linked_etag=etag,
                x_linked_size=len(content),
            )
        if self.command == "GET" and not rest and hub.error_pages:
            content = hub.error_pages.pop()
        first = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.ranges else 0
        span = (
            {"content_range": f"bytes {first}-{len(content) - 1}/{len(content)}"} if first else {}
        )
        self.answer(
            206 if first else 200,
            x_repo_commit=COMMIT,
            etag=etag,
            content_length=len(content) - first,
            **span,
        )
        if self.command == "GET":
            self.wfile.write(content[first : hub.cut if not rest else None])
        return None

    do_GET = do_HEAD


@pytest.fixture
def hub(work):
    work.run("run.dir=made")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    names = ("config.json", "model.safetensors", "tokenizer.json")
    server.files = {name: (work / "made/final" / name).read_bytes() for name in names}
    server.requests, server.authorization, server.cut, server.ranges = [], None, None, True
    server.error_pages = []
    server.cache = work / "home/hub/models--someone--tiny"
    server.env = {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}/",
        "HF_HOME": str(work / "home"),
        **dict.fromkeys(
            ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN", "http_proxy", "all_proxy"), ""
        ),
    }
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def downloads(hub):
    return [
        (path, headers["Range"])
        for method, path, headers in hub.requests
        if method == "GET" and "storage" in path
    ]


def test_a_hub_id_goes_into_the_standard_cache_once_and_then_works_offline(work, hub):
    expected = work.call("eval", "made/final").stdout
    assert work.call(*EVAL, env=hub.env).stdout == expected
    assert (hub.cache / "refs/main").read_text() == COMMIT
    blob = hashlib.sha256(hub.files["model.safetensors"]).hexdigest()
    assert os.readlink(hub.cache / f"snapshots/{COMMIT}/model.safetensors") == f"../../blobs/{blob}"

    hub.requests.clear()
    work.run("model.init=someone/tiny", "data.train=text.txt", env=hub.env)
    assert len(hub.requests) == 1
    assert work.series("val/loss")[0] == work.series("val/loss", "made")[12]
    assert work.call(*EVAL, env={**hub.env, "HF_HUB_OFFLINE": "1"}).stdout == expected
    work.run("model.init=someone/tiny", "data.train=text.txt", "train.steps=13", env=hub.env)
    assert len(hub.requests) == 1

    hub.shutdown()
    hub.server_close()
    assert "using the cached someone/tiny" in work.call(*EVAL, env=hub.env).stderr


@pytest.mark.parametrize("ranges", [True, False])
def test_a_failed_download_looks_unfinished_and_is_resumed(work, hub, ranges):
    hub.cut = 5000
    assert "running again goes on from 5.0 kB" in work.call(*EVAL, env=hub.env, status=1).stderr
    assert not (hub.cache / "refs").exists()
    assert not (hub.cache / f"snapshots/{COMMIT}/model.safetensors").exists()
    assert "nor a model in the Hugging Face cache" in work.refused(
        *EVAL, env={**hub.env, "HF_HUB_OFFLINE": "1"}
    )

    hub.requests.clear()
    hub.cut, hub.ranges = None, ranges
    assert work.call(*EVAL, env=hub.env).stdout == work.call("eval", "made/final").stdout
    assert [span for _, span in downloads(hub)] == ["bytes=5000-", *([] if ranges else [None])]
    assert not list(hub.cache.glob("blobs/*.incomplete"))


def test_an_error_page_never_becomes_part_of_a_file(work, hub):
    hub.error_pages = [b"<html>Sign in to this network</html>"]
    assert work.call(*EVAL, env=hub.env).stdout == work.call("eval", "made/final").stdout


def test_the_token_goes_to_the_hub_alone(work, hub):
    hub.authorization = "Bearer secret"
    assert "set HF_TOKEN" in work.refused(*EVAL, env=hub.env)
    (work / "home").mkdir()
    (work / "home/token").write_text("secret\n")
    work.call(*EVAL, env={**hub.env, "HF_HUB_CACHE": str(work / "elsewhere")})
    assert (work / "elsewhere/models--someone--tiny/refs/main").exists()
    assert [headers["Authorization"] for _, path, headers in hub.requests if "storage" in path] == [
        None
    ]


def test_a_tokenizer_alone_and_unusable_models_cost_no_weights(work, hub):
    work.call("prepare", "--tokenizer=someone/tiny", "--out=out", "text.txt", env=hub.env)
    assert (work / "out/train.bin").read_bytes() == (work / "data/train.bin").read_bytes()
    assert "weights are not in the cache" in work.refused(
        *EVAL, env={**hub.env, "HF_HUB_OFFLINE": "1"}
    )
    weights = hub.files.pop("model.safetensors")
    hub.files["pytorch_model.bin"] = b"pickle"
    assert "only a pickle" in work.call(*EVAL, env=hub.env, status=2).stderr

    hub.files = {
        "config.json": json.dumps({"model_type": "llama"}).encode(),
        "model.safetensors": weights,
    }
    other = {**hub.env, "HF_HOME": str(work / "other")}
    assert "model_type is 'llama'" in work.call(*EVAL, env=other, status=2).stderr
    assert downloads(hub) == []


def test_a_missing_path_is_not_taken_for_a_hub_id(work, hub):
    assert "data/typo: no such folder" in work.refused("eval", "data/typo", env=hub.env)
    assert "no such folder" in work.refused("eval", "./typo", env=hub.env)
    assert hub.requests == []
