# Weak and strong augmentation at different stages of standard training.
base:
  extends: demo.yaml
  trainer.max_epochs: 60
  optimizer.schedule: cosine
  wandb.mode: disabled
seeds: [0, 1, 2]
rows:
  weak: {augment: [crop]}
  strong: {augment: [crop, autoaugment, cutmix]}
  weak then strong: {augment: [crop, {autoaugment: {from_epoch: 30}}, {cutmix: {from_epoch: 30}}]}
  strong then weak: {augment: [crop, {autoaugment: {until_epoch: 30}}, {cutmix: {until_epoch: 30}}]}
columns:
  symmetric 50%: {noise.rate: 0.5}
