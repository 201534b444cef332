"""Judges by name: transformers models, and endpoints on loopback."""

import base64
import http.server
import io
import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import tiny
from PIL import Image

import faceshell
from faceshell import ATTRIBUTES, FaceShellError, Options, Recipe, models
from faceshell.avatar.answers import Answers
from faceshell.avatar.attributes import NO_ANSWER, OTHER
from faceshell.avatar.judges import endpoint, load_judge, prepare_judges
from faceshell.avatar.judges.reading import label_in
from faceshell.media.images import encode_image, read_image

KEY = "a-secret-key"
PICTURE = np.random.default_rng(0).integers(0, 256, (56, 56, 3), np.uint8)


@pytest.mark.parametrize(
    ("attribute", "reply", "label"),
    [
        ("gender", "A woman.", "woman"),
        ("gender", "This is not a man, but a **female**", "woman"),
        ("age", "Middle aged", "middle-aged"),
        ("ethnicity", "South Asian.", "south-asian"),
        ("ethnicity", "I'm sorry, I can't tell whether someone is black or white.", NO_ANSWER),
        ("expression", "She isn't smiling; she looks serious.", "serious"),
        ("eye_color", "Hazel", OTHER),
        ("hair_color", " ", NO_ANSWER),
    ],
)
def test_a_reply_becomes_a_label(attribute, reply, label):
    assert label_in(reply, attribute) == label


def test_a_refusal_is_not_counted_as_protection():
    before = {name: next(iter(attribute.labels)) for name, attribute in ATTRIBUTES.items()}
    decoys = {name: ATTRIBUTES[name].labels[label].unlike for name, label in before.items()}
    answers = Answers(before, dict.fromkeys(before, NO_ANSWER) | {"gender": "woman", "age": "young"}, decoys)
    assert (answers.turned, answers.changed, answers.outcome("ethnicity")) == ((1, 2), (1, 2), NO_ANSWER)


@pytest.mark.parametrize("kind", ["llava-next", "llava-onevision", "blip-2", "videollama3"])
def test_each_of_the_papers_families_is_shown_the_picture(kind, tmp_path):
    judge = load_judge(tiny.judge(kind, tmp_path))
    first, other = (judge.reply(Image.fromarray(each), 1)[0] for each in (PICTURE, 0 * PICTURE))
    assert first.shape[0] == 7 and (first != other).any(1).all()
    closed, free = judge.ask(PICTURE, freely=True)
    assert all(
        closed[name] in each.labels and free[name] in (*each.labels, OTHER, NO_ANSWER)
        for name, each in ATTRIBUTES.items()
    )


def test_a_models_own_code_runs_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, mark = Path(tiny.judge("llava-next", tmp_path / "model")), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"import pathlib, transformers\npathlib.Path({str(mark)!r}).touch()\n"
        "class Config(transformers.LlavaNextConfig): model_type = 'own'\n"
        "class Model(transformers.LlavaNextForConditionalGeneration): config_class = Config\n"
    )
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForImageTextToText": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    with pytest.raises(FaceShellError, match="--trust-remote-code"):
        load_judge(str(folder))
    assert not mark.exists()
    assert len(load_judge(str(folder), trust_remote_code=True).read(PICTURE)) == 7 and mark.exists()


def test_a_model_that_cannot_answer_is_refused_before_training():
    with pytest.raises(FaceShellError, match="cannot be asked"):
        prepare_judges([models.SIGLIP.name])


def said(content, **more):
    message = {"role": "assistant", "content": content, "refusal": more.pop("refusal", None)}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": "stop"} | more]}, {}


@pytest.fixture
def server(monkeypatch):
    """Gives its `script` of replies in order, and the last from then on."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            server.asked.append(
                (self.path, self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            )
            status, body, headers = server.script.pop(0) if len(server.script) > 1 else server.script[0]
            if status is None:
                return time.sleep(0.4)
            self.send_response(status)
            for name, value in ({"Content-Type": "application/json"} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    monkeypatch.setenv(endpoint.KEY_VARIABLE, KEY)
    monkeypatch.setattr(endpoint, "RETRIES", 1)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.judge = [], f"a/model@v2@http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_an_endpoint_gets_notice_then_the_picture_and_only_its_own_key(server, caplog, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "for-another-host")
    caplog.set_level(logging.DEBUG)
    filtered = (400, {"error": {"code": "content_filter", "message": "no"}}, {})
    replies = [said("Yes"), said("<think>a man?</think> Woman."), said(None, refusal="No.")]
    server.script = [*replies, said("brown", finish_reason="content_filter"), filtered, said("Hazel"), said("Smiling")]
    prepare_judges([server.judge])
    assert "will be sent to 127.0.0.1" in caplog.text and "image" not in json.dumps(server.asked[0][2])
    assert list(load_judge(server.judge).read(PICTURE).values()) == ["woman", *[NO_ANSWER] * 4, "smiling", NO_ANSWER]
    path, headers, request = server.asked[1]
    assert (path, request["model"], headers["Authorization"]) == ("/v1/chat/completions", "a/model@v2", f"Bearer {KEY}")
    assert "for-another-host" not in str(headers) and KEY not in caplog.text
    sent = base64.b64decode(request["messages"][0]["content"][0]["image_url"]["url"].split(",")[1])
    np.testing.assert_array_equal(Image.open(io.BytesIO(sent)), PICTURE)


@pytest.mark.parametrize("fault", [(429, {}, {"Retry-After": "0.05"}), (503, {}, {}), (None, {}, {})])
def test_a_passing_fault_is_tried_again(server, monkeypatch, fault):
    monkeypatch.setattr(endpoint, "TIMEOUT", 0.3 if fault[0] is None else 60)
    server.script = [fault, said("Old")]
    assert load_judge(server.judge).reply("How old?") == "Old"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ((429, {}, {"Retry-After": "0.01"}), "rate limit"),
        ((401, {"error": {"message": f"{KEY} is wrong"}}, {}), "refused the key"),
        ((404, {"error": {"message": f"no such model for {KEY}"}}, {}), "404 .*no such model"),
        ((307, {}, {"Location": "/elsewhere"}), "307"),
        ((200, "<html>", {"Content-Type": "text/html"}), "not give a chat completion"),
        ((None, {}, {}), "did not answer within"),
    ],
)
def test_a_lasting_fault_is_named_without_the_key(server, monkeypatch, fault, cause):
    monkeypatch.setattr(endpoint, "TIMEOUT", 0.2 if fault[0] is None else 60)
    server.script = [fault]
    with pytest.raises(FaceShellError, match=cause) as caught:
        prepare_judges([server.judge])
    assert KEY not in str(caught.value) and caught.value.__context__ is None
    assert {path for path, *_ in server.asked} == {"/v1/chat/completions"}


def test_a_judge_that_fails_after_training_does_not_cost_the_result(server, james, tiny_clip, tmp_path):
    server.script = [said("Yes"), (401, {}, {})]
    recipe = Recipe(encoders=(tiny_clip,), views=((0, 0),), wide_views=(), shell_size=500, judged_under_lpips=1)
    with pytest.raises(FaceShellError, match="refused the key"):
        faceshell.protect_avatar(
            james, tmp_path / "out.ply", recipe=recipe, method="shell", steps=1, judges=[server.judge]
        )
    assert len(faceshell.load_avatar(tmp_path / "out.ply").gaussians) == len(james.gaussians) + 500


def test_a_key_is_not_sent_in_the_clear(monkeypatch):
    monkeypatch.setenv(endpoint.KEY_VARIABLE, KEY)
    with pytest.raises(FaceShellError, match="unencrypted"):
        endpoint.Endpoint("model@http://judge.invalid/v1")  # making one opens no connection


def test_the_app_gives_notice_of_the_hosts_endpoint(server):
    from faceshell.ui.host import Host
    from faceshell.ui.page import build_page
    from faceshell.worker.client import Worker
    from faceshell.worker.messages import Settings

    page = build_page(Host(Worker(Settings(None, judging=Options(judges=[server.judge]))), None), {})
    assert "will be sent to 127.0.0.1" in json.dumps(page.get_config_file(), default=str)
    assert not server.asked


def test_a_real_server_reads_a_portrait(portrait, tmp_path, monkeypatch):
    (folder := tmp_path / "smol").mkdir()
    for file in models.fetch(models.SMOLVLM.name).iterdir():
        (folder / file.name).symlink_to(file)
    settings = json.loads((folder / "preprocessor_config.json").read_text()) | {"do_image_splitting": False}
    (folder / "preprocessor_config.json").unlink()
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", folder, "--dtype", "float32", "--device", "cpu"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], env=offline) as process:
        try:
            monkeypatch.setattr(endpoint, "RETRIES", 20)  # while it starts
            judge = load_judge(f"{folder}@http://127.0.0.1:{port}/v1")
            picture = "data:image/png;base64," + base64.b64encode(encode_image(read_image(portrait))).decode()
            reply = judge.reply(f"{ATTRIBUTES['gender'].question} Answer with one of: man, woman.", picture)
        finally:
            process.kill()
    assert label_in(reply, "gender") == "woman"
