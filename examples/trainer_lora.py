"""Fine-tune distilgpt2 with LoRA. Needs `pip install transformers peft accelerate`."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed

NAME = "distilbert/distilgpt2"
set_seed(0)
tokenizer = AutoTokenizer.from_pretrained(NAME)
sums = [f"{a} plus {b} is {a + b}." for a in range(4) for b in range(6)]
rows = [{"input_ids": ids, "labels": ids} for ids in tokenizer(sums).input_ids]
base = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16)
lora = LoraConfig(r=4, lora_dropout=0.1, fan_in_fan_out=True, task_type="CAUSAL_LM")
arguments = TrainingArguments(
    "out", num_train_epochs=2, learning_rate=2e-3, report_to=[], disable_tqdm=True
)
trainer = Trainer(get_peft_model(base, lora), arguments, train_dataset=rows)
print(f"loss {trainer.train().training_loss:.6f}")
