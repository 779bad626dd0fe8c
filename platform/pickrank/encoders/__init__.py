"""The frozen pretrained models: pinning them, running them, and caching what they compute."""
