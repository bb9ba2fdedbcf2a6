"""Lightning, with workers and augmentation. Needs `pip install lightning scikit-learn`."""

import random

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2


class Digits(Dataset):
    def __init__(self):
        self.images, self.labels = (torch.tensor(x[:256]) for x in load_digits(return_X_y=True))
        self.augment = v2.Compose([v2.RandomPerspective(0.3), v2.RandomRotation(10)])

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        image = self.images[row].view(1, 8, 8).float() / 16
        return self.augment(image) * random.uniform(0.8, 1.2), self.labels[row]


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        features = nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten()
        self.network = nn.Sequential(*features, nn.Linear(16 * 6 * 6, 10))

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self.network(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01)


if __name__ == "__main__":
    lightning.seed_everything(0, workers=True)
    trainer = lightning.Trainer(
        devices=1, max_epochs=2, log_every_n_steps=4, enable_progress_bar=False
    )
    trainer.fit(Classifier(), DataLoader(Digits(), 32, shuffle=True, num_workers=2))
    print(f"loss {trainer.callback_metrics['loss']:.6f}")
