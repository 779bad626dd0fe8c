"""Ray for batch work. Import this package before Ray: Ray reads its settings as it is imported."""

import os

if not os.environ.get("RAY_ADDRESS"):
    # Without this, Ray finds its own address by opening a socket towards a public DNS server.
    os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
