"""Vision-language models that say what they see in a render. Nothing is ever trained against them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from faceshell import models
from faceshell.avatar.attributes import ATTRIBUTES, Label, likeliest
from faceshell.media import Array

QUESTIONS = [attribute.question for attribute in ATTRIBUTES.values()]


class Judge(ABC):
    """Picks from a closed set of labels: the one that its answer most probably starts with."""

    model: Any
    processor: Any

    @abstractmethod
    def first_token_logits(self, image: Image.Image) -> Tensor:
        """[questions, vocabulary]"""

    def spellings(self, word: str) -> list[str]:
        return [word]

    def first_tokens(self, label: Label) -> list[int]:
        texts = [text for word in label.words for text in self.spellings(word)]
        return sorted({self.processor.tokenizer.encode(text, add_special_tokens=False)[0] for text in texts})

    @torch.no_grad()
    def probabilities(self, image: Array) -> dict[str, Tensor]:
        """For each attribute, a probability for each of its labels."""
        result, rows = {}, self.first_token_logits(Image.fromarray(image))
        for (name, attribute), logits in zip(ATTRIBUTES.items(), rows, strict=True):
            scores = [logits[self.first_tokens(label)].logsumexp(0) for label in attribute.labels.values()]
            result[name] = torch.stack(scores).softmax(0)
        return result

    def read(self, image: Array) -> dict[str, str]:
        return likeliest(self.probabilities(image))


class Blip(Judge):
    def __init__(self) -> None:
        self.model = models.pretrained("BlipForQuestionAnswering", models.BLIP.name)
        self.processor = models.pretrained("AutoProcessor", models.BLIP.name)

    def first_token_logits(self, image: Image.Image) -> Tensor:
        inputs = self.processor(images=image, text=QUESTIONS, padding=True, return_tensors="pt")
        # One image against all the questions: the cross-attention broadcasts it.
        seen = self.model.vision_model(inputs.pixel_values)[0]
        asked = self.model.text_encoder(inputs.input_ids, inputs.attention_mask, encoder_hidden_states=seen)[0]
        # One at a time and unpadded, since the decoder ignores the mask of what it attends to.
        start, lengths = torch.tensor([[self.model.decoder_start_token_id]]), inputs.attention_mask.sum(1)
        questions = [states[None, :length] for states, length in zip(asked, lengths, strict=True)]
        return torch.stack(
            [self.model.text_decoder(start, encoder_hidden_states=each).logits[0, 0] for each in questions]
        )


class SmolVlm(Judge):
    def __init__(self) -> None:
        self.model = models.pretrained("AutoModelForImageTextToText", models.SMOLVLM.name, dtype=torch.float32)
        self.processor = models.pretrained("AutoProcessor", models.SMOLVLM.name, do_image_splitting=False)

    def spellings(self, word: str) -> list[str]:
        return [f" {word}", f" {word.capitalize()}"]

    def prompt(self, question: str) -> str:
        content = [{"type": "image"}, {"type": "text", "text": f"{question} Answer briefly."}]
        return self.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)

    def first_token_logits(self, image: Image.Image) -> Tensor:
        prompts = [self.prompt(question) for question in QUESTIONS]
        # The prompts differ only after the image, so that much is run once and its keys and values shared.
        cut = prompts[0].index(QUESTIONS[0])
        opening = self.processor(text=prompts[0][:cut], images=[image], return_tensors="pt")
        cache = self.model(**opening, use_cache=True, logits_to_keep=1).past_key_values
        cache.batch_repeat_interleave(len(prompts))
        endings = self.processor.tokenizer(
            [prompt[cut:] for prompt in prompts], padding=True, padding_side="right", return_tensors="pt"
        )
        states = self.model.model.text_model(endings.input_ids, cache=cache).last_hidden_state
        return self.model.lm_head(states[torch.arange(len(prompts)), endings.attention_mask.sum(1) - 1])


JUDGES: dict[str, Callable[[], Judge]] = {models.BLIP.name: Blip, models.SMOLVLM.name: SmolVlm}
