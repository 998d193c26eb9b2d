"""Reads one model's weights and compiles it. With "after-imports", those are not timed."""

import importlib
import sys
import time
from pathlib import Path

import torch
from peak import peak_megabytes, report

sys.path.append(str(Path(__file__).parents[1]))
from decoding.decoder import LANGUAGE_MODEL, Decoder


class Generate(Decoder):
    def forward(self, prompt):
        return self.model.generate(prompt[None], max_new_tokens=8, do_sample=False)


def read(name):
    """The program and its examples."""
    if not name.startswith("smollm"):
        sys.path.append(str(Path(__file__).parents[1] / "workloads"))
        return getattr(importlib.import_module("models"), name)()
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=torch.float32).eval()
    tokens = torch.arange(100, 108)
    if name == "smollm_generate":
        return Generate(model), [(tokens[:5],), (tokens[:3],)]
    return Decoder(model), [(tokens[:5], tokens[5:]), (tokens[:3], tokens[3:5])]


def double(x):
    return x + x


@torch.no_grad()
def main(name, after_imports):
    torch.manual_seed(0)
    program, examples = read(name)
    start = time.perf_counter()
    import tensorscript as ts

    if after_imports:
        ts.compile(double, [(torch.ones(1),)])
        start = time.perf_counter()
    fast = ts.compile(program, examples)
    seconds, peak = time.perf_counter() - start, peak_megabytes()
    torch.testing.assert_close(fast(*examples[1]), program(*examples[1]), rtol=1e-3, atol=1e-3)
    weights = sum(it.nbytes for it in program.parameters()) / 1e6
    report(seconds=seconds, peak_mb=peak, weights_mb=weights)


if __name__ == "__main__":
    main(sys.argv[1], after_imports="after-imports" in sys.argv[2:])
