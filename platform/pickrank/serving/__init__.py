"""The HTTP API and its Ray Serve application."""

import pickrank.cluster  # noqa: F401  (Ray's settings must be in place before Ray is imported.)
