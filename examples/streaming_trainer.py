"""A Hugging Face `Trainer` that reads a recordmill dataset, and resumes without rereading.

Give it `max_steps` and `ignore_data_skip=True`. On another number of processes, choose
`per_device_train_batch_size` so that their product stays the same.
"""

from pathlib import Path

from torch.utils.data import DataLoader
from transformers import Trainer, TrainerState

from recordmill.loaders.pytorch import TorchStream


class StreamingTrainer(Trainer):
    def train(self, resume_from_checkpoint=None, **options):
        self._steps_done = 0
        if resume_from_checkpoint:
            saved = Path(resume_from_checkpoint, "trainer_state.json")
            self._steps_done = TrainerState.load_from_json(saved).global_step
        return super().train(resume_from_checkpoint, **options)

    def get_train_dataloader(self):
        own = self.args
        data = TorchStream(
            self.train_dataset,
            global_batch_size=own.per_device_train_batch_size * own.world_size,
            rank=own.process_index,
            world_size=own.world_size,
            seed=own.seed,
            epochs=None,
        )
        data.load_state_dict(data.state_after(self._steps_done * own.gradient_accumulation_steps))
        return DataLoader(data, batch_size=None, num_workers=own.dataloader_num_workers)
