"""Which labels chose a run's model. Its accuracy is only as honest as they are attainable."""

from noisylab.config.data_presets import preset_of
from noisylab.config.loading import Settings


def selection_labels(settings: Settings, held_out: bool) -> str:
    if held_out:
        return "noisy labels held out from training"
    # Noise is added to training labels only, and the built-in sets' validation labels are checked.
    clean = settings["noise"]["kind"] != "none" or preset_of(settings["data"]["name"]).summary
    return "clean validation labels" if clean else "the validation set's own labels"
