"""Judges that run on this machine, through transformers."""

import collections
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from faceshell import models
from faceshell.avatar.attributes import ATTRIBUTES, likeliest
from faceshell.avatar.judges.reading import QUESTIONS, Judge, Reading, labels_in
from faceshell.devices import device, model_dtype
from faceshell.errors import FaceShellError
from faceshell.media import Array

FREE_TOKENS = 12  # of a free answer
LARGE_BYTES = 4 * 10**9  # of weights, above which floats would outgrow a CPU's memory


class LocalJudge(Judge):
    """Its closed answer is the label that its reply most probably starts with."""

    model: Any
    processor: Any

    @abstractmethod
    def reply(self, image: Image.Image, tokens: int) -> tuple[Tensor, list[str]]:
        """The first token's logits [questions, vocabulary], and the greedy replies of up to so many tokens."""

    def spellings(self, word: str) -> list[str]:
        return [word, word.capitalize(), f" {word}", f" {word.capitalize()}"]

    def first_tokens(self, attribute: str) -> list[list[int]]:
        """For each label. A token that starts two labels tells nothing, unless it is all that one has."""
        tokenizer = self.processor.tokenizer

        def first(text: str) -> int:
            tokens = tokenizer.encode(text, add_special_tokens=False)
            return next((each for each in tokens if tokenizer.decode([each]).strip()), tokens[0])

        labels = ATTRIBUTES[attribute].labels.values()
        starts = [{first(text) for word in label.words for text in self.spellings(word)} for label in labels]
        uses = collections.Counter(token for each in starts for token in each)
        return [sorted({token for token in each if uses[token] == 1} or each) for each in starts]

    @torch.no_grad()
    def ask(self, image: Array, *, freely: bool) -> Reading:
        rows, replies = self.reply(Image.fromarray(image), FREE_TOKENS if freely else 1)
        scores = {
            name: torch.stack([logits[tokens].logsumexp(0) for tokens in self.first_tokens(name)])
            for name, logits in zip(ATTRIBUTES, rows.float().cpu(), strict=True)
        }
        return Reading(likeliest(scores), labels_in(replies) if freely else {})

    def _inputs(self, **given: Any) -> Any:
        return self.processor(**given, return_tensors="pt").to(device(), self.model.dtype)

    def _greedy(self, logits: Tensor, advance: Callable[[Tensor], Tensor], tokens: int, ends: set[int]) -> list[str]:
        """Replies that begin with `logits` [rows, vocabulary], where `advance` gives those after the tokens so far."""
        said = logits.argmax(1, keepdim=True)
        while said.shape[1] < tokens and not all(ends & set(row) for row in said.tolist()):
            said = torch.cat([said, advance(said).argmax(1, keepdim=True)], 1)
        cut = [row[: min([row.index(end) for end in ends if end in row], default=None)] for row in said.tolist()]
        return self.processor.tokenizer.batch_decode(cut, skip_special_tokens=True)


class ImageTextModel(LocalJudge):
    """Any model of transformers' image-text-to-text kind, asked one question at a time."""

    def __init__(self, name: str, *, trust_remote_code: bool = False, **processing: Any):
        kind, trust = check_model(name, trust_remote_code), {"trust_remote_code": trust_remote_code}
        large = sum(file.stat().st_size for file in models.fetch(name).glob("*")) > LARGE_BYTES
        self.model = models.pretrained(kind, name, dtype=torch.bfloat16 if large else model_dtype(), **trust).to(
            device()
        )
        self.processor = models.pretrained("AutoProcessor", name, **trust, **processing)

    def prompt(self, question: str) -> str:
        if not getattr(self.processor, "chat_template", None):  # as BLIP-2 was trained
            return f"Question: {question} Answer:"
        content = [{"type": "image"}, {"type": "text", "text": f"{question} Answer briefly."}]
        return self.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)

    def reply(self, image: Image.Image, tokens: int) -> tuple[Tensor, list[str]]:
        rows, replies = [], []
        for prompt in map(self.prompt, QUESTIONS):
            started = prompt.startswith(self.processor.tokenizer.bos_token or "\0")
            inputs = self._inputs(text=[prompt], images=[image], add_special_tokens=not started)
            settings = {"do_sample": False, "num_beams": 1, "output_logits": True, "return_dict_in_generate": True}
            said = self.model.generate(**inputs, max_new_tokens=tokens, **settings)
            rows.append(said.logits[0][0])
            replies.append(
                self.processor.tokenizer.decode(said.sequences[0, -len(said.logits) :], skip_special_tokens=True)
            )
        return torch.stack(rows), replies


class SmolVlm(ImageTextModel):
    def __init__(self) -> None:
        super().__init__(models.SMOLVLM.name, do_image_splitting=False)

    def spellings(self, word: str) -> list[str]:
        return [f" {word}", f" {word.capitalize()}"]

    def reply(self, image: Image.Image, tokens: int) -> tuple[Tensor, list[str]]:
        prompts, tokenizer = [self.prompt(question) for question in QUESTIONS], self.processor.tokenizer
        # The prompts differ only after the image, so that much is run once and its keys and values shared.
        cut = prompts[0].index(QUESTIONS[0])
        opening = self._inputs(text=prompts[0][:cut], images=[image])
        cache = self.model(**opening, use_cache=True, logits_to_keep=1).past_key_values
        cache.batch_repeat_interleave(len(prompts))
        endings = tokenizer([each[cut:] for each in prompts], padding=True, padding_side="left", return_tensors="pt")
        endings = endings.to(device())
        known = torch.cat([opening.attention_mask.expand(len(prompts), -1), endings.attention_mask], 1)

        def run(new: Tensor, said: int) -> Tensor:
            mask = torch.nn.functional.pad(known, (0, said), value=1)
            places = mask.cumsum(1)[:, -new.shape[1] :] - 1
            states = self.model.model.text_model(new, attention_mask=mask, position_ids=places, cache=cache)
            return self.model.lm_head(states.last_hidden_state[:, -1])

        logits = run(endings.input_ids, 0)
        ends = {tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids("<end_of_utterance>")}
        return logits, self._greedy(logits, lambda said: run(said[:, -1:], said.shape[1]), tokens, ends)


class Blip(LocalJudge):
    def __init__(self) -> None:
        self.model = models.pretrained("BlipForQuestionAnswering", models.BLIP.name).to(device())
        self.processor = models.pretrained("AutoProcessor", models.BLIP.name)

    def spellings(self, word: str) -> list[str]:
        return [word]

    def reply(self, image: Image.Image, tokens: int) -> tuple[Tensor, list[str]]:
        inputs = self._inputs(images=image, text=QUESTIONS, padding=True)
        # One image against all the questions: the cross-attention broadcasts it.
        seen = self.model.vision_model(inputs.pixel_values)[0]
        asked = self.model.text_encoder(inputs.input_ids, inputs.attention_mask, encoder_hidden_states=seen)[0]
        start, rows, replies = inputs.input_ids.new_full((1, 1), self.model.decoder_start_token_id), [], []
        # One at a time and unpadded, since the decoder ignores the mask of what it attends to.
        for states, length in zip(asked, inputs.attention_mask.sum(1).tolist(), strict=True):

            def run(said: Tensor, question: Tensor = states[None, :length]) -> Tensor:
                return self.model.text_decoder(torch.cat([start, said], 1), encoder_hidden_states=question).logits[
                    :, -1
                ]

            rows.append(run(start[:, :0]))
            replies += self._greedy(rows[-1], run, tokens, {self.processor.tokenizer.sep_token_id})
        return torch.cat(rows), replies


def check_model(name: str, trust_remote_code: bool) -> str:
    """Download a model, and return the transformers class that loads it. Its own code runs only if that is asked."""
    from transformers import PreTrainedConfig
    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES as KNOWN

    config, _ = PreTrainedConfig.get_config_dict(models.fetch(name, code=trust_remote_code))
    own = [
        kind for kind in ("AutoModelForImageTextToText", "AutoModelForCausalLM") if kind in config.get("auto_map", {})
    ]
    if own and trust_remote_code:
        return own[0]
    if config.get("model_type") in KNOWN and config["model_type"] != "blip":
        return "AutoModelForImageTextToText"
    if own:
        raise FaceShellError(
            f"{name} needs Python code of its own; if you trust it, allow that with --trust-remote-code."
        )
    raise FaceShellError(f"{name} cannot be asked about a picture; name an image-text-to-text model.")
