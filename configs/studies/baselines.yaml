# Every method on one network, one augmentation and one length. Each keeps its paper's optimiser,
# with its schedule in proportion. Mixup and strong views that are part of a method stay with it.
base:
  model.name: preact_resnet18
  augment: [crop, auto_flip]
  trainer.max_epochs: 200
seeds: [0, 1, 2]
rows:
  Standard: {method.name: standard}
  GCE: {method.name: gce}
  SCE: {method.name: sce}
  NCE+RCE: {method.name: nce_rce}
  Co-teaching: {method.name: coteaching}
  JoCoR: {method.name: jocor}
  ELR: {method.name: elr}
  ELR+: {method.name: elr_plus}
  SOP: {method.name: sop}
  SOP+: {method.name: sop_plus}
  DivideMix: {method.name: dividemix}
  Sieve: {method.name: sieve}
columns:
  symmetric 20%: {noise.kind: symmetric, noise.rate: 0.2}
  symmetric 50%: {noise.kind: symmetric, noise.rate: 0.5}
  symmetric 80%: {noise.kind: symmetric, noise.rate: 0.8}
  asymmetric 40%: {noise.kind: asymmetric, noise.rate: 0.4}
