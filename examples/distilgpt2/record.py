"""Captures the linear layers of distilgpt2's blocks while it writes 16 tokens. Needs `pip install transformers`.

python examples/distilgpt2/record.py
gpubench run examples/distilgpt2/replay.py
"""

from pathlib import Path

import torch

import gpubench

FOLDER = Path(__file__).parent / ".gpubench" / "calls"
MODEL = "distilbert/distilgpt2"
PROMPT = "A kernel that was tuned on random square matrices meets a real model for the first time, and"


def main() -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from transformers.pytorch_utils import Conv1D  # GPT-2's linear layer, whose weight is [in, out]

    device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).to(device, dtype)
    prompt = tokenizer(PROMPT, return_tensors="pt").to(device)

    with gpubench.capture(Conv1D, FOLDER):
        model.generate(**prompt, min_new_tokens=16, max_new_tokens=16, pad_token_id=tokenizer.eos_token_id)

    for point in gpubench.captured(FOLDER):
        print(f"{point['call'].count:4} calls  {point['call'].gpubench_label}")


if __name__ == "__main__":
    main()
