"""Methods as a researcher would write them, in a file that other processes can import."""

import torch
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy, normalize

from lightning_modules.method import Method, MethodOptions, Pass, Verdict
from lightning_modules.options import Entry

LENGTH = 48


class Queue(nn.Module):
    def __init__(self, **rows):
        super().__init__()
        self.register_buffer("position", torch.zeros((), dtype=torch.long))
        for name, row in rows.items():
            self.register_buffer(name, row.expand(LENGTH, *row.shape).clone())

    def push(self, **columns):
        for name, values in columns.items():
            places = (self.position + torch.arange(len(values), device=values.device)) % LENGTH
            self.get_buffer(name)[places] = values
        self.position += len(values)


class QueueOfLabels(Method):
    def setup(self, stage):
        self.queue = Queue(indices=torch.tensor(0), labels=torch.tensor(0))

    def loss(self, batch):
        self.queue.push(indices=batch.indices, labels=batch.labels)
        return {"loss": cross_entropy(self.network(batch.images), batch.labels)}


class QueueOfFeatures(Method):
    def setup(self, stage):
        self.queue = Queue(features=torch.zeros(self.network.head.in_features))

    def loss(self, batch):
        logits, features = self.network.logits_and_features(batch.images)
        self.queue.push(features=features.detach())
        return {"loss": cross_entropy(logits, batch.labels)}


class WithRules(QueueOfLabels):
    """It raises unless every rule has done what it promises."""

    merge_rules = {"queue": "first", "counts": "sum", "highest": "max", "level": "mean"}  # noqa: RUF012

    def setup(self, stage):
        super().setup(stage)
        self.register_buffer("counts", torch.zeros(self.num_classes, dtype=torch.long))
        self.register_buffer("highest", torch.full((2,), -1))
        self.register_buffer("level", torch.zeros(()))
        self.register_buffer("visited", torch.zeros(self.num_samples, dtype=torch.bool))

    def on_train_batch_start(self, batch, index):
        self.predict("train", [0])  # Later writes must still be merged.

    def loss(self, batch):
        self.counts += self.one_hot(batch.labels).sum(0).long()
        self.highest[0] = torch.maximum(self.highest[0], batch.indices.max())
        self.visited.index_fill_(0, batch.indices, True)
        return super().loss(batch)

    def on_train_batch_end(self, outputs, batch, index):
        self.level.fill_(self.global_rank + self.global_step)

    def review(self, epoch):
        assert torch.equal(self.queue.labels, self.data.labels[self.queue.indices])
        assert torch.equal(self.counts, epoch * self.data.labels.bincount())
        assert self.highest.tolist() == [self.num_samples - 1, -1]
        assert self.level == self.global_step + (self.trainer.world_size - 1) / 2
        assert self.visited.all()


class NeighbourVotes(Method):
    """The outline of SSR (Feng et al., 2022): neighbours in feature space select the labels."""

    class Options(MethodOptions):
        weak_augment: list[Entry] = ["crop"]  # noqa: RUF012

    required_mixer = "mixup"
    reviews_before_training = True

    @classmethod
    def mixing(cls, options):
        return {"alpha": 4}

    def setup(self, stage):
        self.register_buffer("agreement", torch.zeros(self.num_samples))
        self.register_buffer("suggested", torch.zeros(self.num_samples, dtype=torch.long))

    def review(self, epoch):
        # The whole set is one scoring batch, so a second process is given none.
        rows, (logits,), (features,) = self.predict_features(view="weak")
        torch.testing.assert_close(self.network.head(features), logits, rtol=1e-2, atol=1e-2)
        labels, unit = self.data.labels[rows], normalize(features)
        votes = self.one_hot(labels)[(unit @ unit.T).topk(10).indices].sum(1)
        self.agreement[rows] = votes.gather(1, labels[:, None])[:, 0] / votes.amax(1)
        self.suggested[rows] = votes.argmax(1)

    def passes(self, epoch):
        everything = torch.arange(self.num_samples)
        return [Pass(0, self.agreement == 1, everything, ("train", "weak"), mix_unlabelled=False)]

    def loss(self, batch):
        images, targets = self.mixed(batch, batch.images, self.one_hot(batch.labels))
        strong, weak = (self.network.features(view) for view in batch.unlabelled)
        weights = self.agreement[batch.unlabelled_indices]
        consistency = (weights * cosine_similarity(strong, weak.detach())).mean()
        return {"loss": cross_entropy(self.network(images), targets) - consistency}

    def verdict(self):
        return Verdict(self.agreement[None], self.suggested, threshold=0.99)
