"""A loop around a language model of `transformers`."""

import torch

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Decoder(torch.nn.Module):
    """Predicts the token after the prompt, and then after each further token, one at a time."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, prompt, further):
        output = self.model(prompt[None], use_cache=True, logits_to_keep=1)
        rows = [output.logits[0, -1]]
        for t in range(len(further)):
            rows.append(self.model(further[None, t : t + 1], cache=output.cache).logits[0, -1])
        return torch.stack(rows)
