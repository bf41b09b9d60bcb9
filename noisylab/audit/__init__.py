"""Finding wrong labels, copies and off-topic images, and reviewing them."""

from noisylab.audit.api import audit

__all__ = ["audit"]
