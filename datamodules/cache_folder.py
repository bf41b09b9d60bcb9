"""Where the cache is. Nothing here imports torch."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("NOISYLAB_CACHE") or user_cache_path("noisylab")).expanduser()
