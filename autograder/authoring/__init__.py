"""For authors: build notebooks from solutions/, test that they are sound, and bundle them."""
