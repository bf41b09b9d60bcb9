"""`noisylab train`."""

from noisylab.commands.arguments import ConfigFile, Overrides, checked


def train(config: ConfigFile = None, overrides: Overrides = None) -> None:
    """Train one run. The same command again resumes it."""
    settings = checked(config, overrides)
    from noisylab.run import training

    training.train(settings)
