"""A judge behind an OpenAI-compatible endpoint. It is the one thing that sends a face off the machine."""

import base64
import ipaddress
import logging
import os
import re
from typing import Any
from urllib.parse import urlsplit

from faceshell.avatar.attributes import ATTRIBUTES, NO_ANSWER, OTHER
from faceshell.avatar.judges.reading import QUESTIONS, Judge, Reading, labels_in
from faceshell.errors import FaceShellError
from faceshell.media import Array
from faceshell.media.images import encode_image

KEY_VARIABLE = "FACESHELL_JUDGE_KEY"  # not OPENAI_API_KEY, which is not meant for every host
TIMEOUT = 120.0  # seconds for a reply
RETRIES = 6  # after a rate limit, a server's fault or a time-out: as Retry-After says, or with growing pauses
NAME = re.compile(r"(.*?)@?(https?://.*)", re.I | re.S)


def is_endpoint(name: str) -> bool:
    return NAME.fullmatch(name) is not None


class Endpoint(Judge):
    def __init__(self, name: str):
        import openai

        self.model, address = (NAME.findall(name) or [("", "")])[0]
        try:
            url = urlsplit(address)
            self.host, _ = url.hostname or "", url.port
        except ValueError:
            self.host = ""
        if not self.model or not self.host or url.username or url.query:
            raise FaceShellError(f"That is not an endpoint; write MODEL@URL, and put any key in {KEY_VARIABLE}.")
        self.key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self.key.isascii() and self.key.isprintable()):
            raise FaceShellError(f"{KEY_VARIABLE} holds characters that no key has; set it again.")
        if self.key and url.scheme != "https" and not _is_loopback(self.host):
            raise FaceShellError(f"The key would go to {self.host} unencrypted; use https, or unset {KEY_VARIABLE}.")
        # The client would otherwise add the environment's OpenAI account, and follow a redirect to another host.
        self.client = openai.OpenAI(
            base_url=address,
            api_key=self.key or "none",
            timeout=TIMEOUT,
            max_retries=RETRIES,
            default_headers=dict.fromkeys(["OpenAI-Organization", "OpenAI-Project"], openai.Omit()),  # type: ignore[arg-type]
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )

    @property
    def notice(self) -> str:
        return f"Renders of the face, before and after protection, will be sent to {self.host}."

    def check(self) -> None:
        """Give notice, and see that it answers, with no picture."""
        logging.getLogger("faceshell").warning(self.notice)
        self.reply("Reply with one word: yes.")

    def ask(self, image: Array, *, freely: bool) -> Reading:
        """Not every server gives probabilities, so the closed question lists the labels."""
        picture = f"data:image/png;base64,{base64.b64encode(encode_image(image)).decode()}"
        listed = [f"{each.question} Answer with one of: {', '.join(each.labels)}." for each in ATTRIBUTES.values()]
        closed = labels_in([self.reply(question, picture) for question in listed])
        free = labels_in([self.reply(f"{each} Answer briefly.", picture) for each in QUESTIONS]) if freely else {}
        return Reading({name: NO_ANSWER if label == OTHER else label for name, label in closed.items()}, free)

    def reply(self, question: str, picture: str | None = None) -> str:
        """Empty for a refusal. There is no limit on tokens, as a reasoning model would spend them all thinking."""
        import openai

        content: Any = [{"type": "image_url", "image_url": {"url": picture}}] * bool(picture)
        messages: Any = [{"role": "user", "content": [*content, {"type": "text", "text": question}]}]
        try:
            choices = self.client.chat.completions.create(model=self.model, messages=messages).choices
            if not choices or choices[0].finish_reason == "content_filter" or choices[0].message is None:
                return ""
            return (
                "" if choices[0].message.refusal else re.sub(r"(?s)^.*</think>", "", choices[0].message.content or "")
            )
        except openai.APIStatusError as error:
            if error.code in ("content_filter", "content_policy_violation"):
                return ""
            fault = self._explain(error.status_code, error.message)
        except openai.APITimeoutError:
            fault = f"did not answer within {TIMEOUT:g} s; try again later"
        except openai.APIConnectionError:
            fault = "could not be reached; check the address and your connection"
        except (openai.OpenAIError, AttributeError, TypeError, ValueError):
            fault = "did not give a chat completion; check that the address is the API's base, which often ends in /v1"
        raise FaceShellError(f"The judge at {self.host} {fault}.")  # with no cause, which could quote the key

    def _explain(self, status: int, message: str) -> str:
        if status in (401, 403):
            return f"refused the key; set {KEY_VARIABLE} to a valid one"
        if status == 429:
            return "is still over its rate limit or quota; try again later"
        said = " ".join((message.replace(self.key, "…") if self.key else message).split())[:200]
        return f"answered {status} ({said}); check the model's name and the address"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
