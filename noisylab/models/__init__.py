"""A trained model: loading it, and predicting and evaluating with it."""

from noisylab.models.trained import TrainedModel, load_model

__all__ = ["TrainedModel", "load_model"]
