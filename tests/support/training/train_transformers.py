"""Hugging Face's Trainer on a tiny new GPT-2, accumulating gradients over three micro-batches."""

import os

import torch
import transformers
from logbook import Logbook


class Logging(transformers.TrainerCallback):
    def __init__(self):
        self.logbook = Logbook(int(os.environ.get("RANK", "0")))

    def on_log(self, args, state, control, logs, **_):
        if "loss" in logs:
            control.should_training_stop = self.logbook.add(logs["loss"])


transformers.set_seed(0)
config = transformers.GPT2Config(
    vocab_size=64, n_positions=8, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
)
trainer = transformers.Trainer(
    model=transformers.GPT2LMHeadModel(config),
    args=transformers.TrainingArguments(
        output_dir="checkpoints",
        max_steps=10**6,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=3,
        learning_rate=1e-3,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    ),
    train_dataset=[{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (600, 8))],
    callbacks=[Logging()],
)
trainer.train()
