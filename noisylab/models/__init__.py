"""A trained model: loading it, and predicting and evaluating with it."""

from noisylab.models.trained import Prediction, TrainedModel, load_model

__all__ = ["Prediction", "TrainedModel", "load_model"]
