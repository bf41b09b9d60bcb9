"""Architectures, and the wrappers that take them from pixels or cached features to logits."""

from lightning_modules.networks.classifier import Classifier, FeatureClassifier

__all__ = ["Classifier", "FeatureClassifier"]
