"""One plain-torch training loop for any process group. No Ray and no MLflow."""
