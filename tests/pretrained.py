"""The pretrained models that tests and benchmarks use. `make models` runs this to fetch them."""

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
PROMPTED_ENCODER = "intfloat/e5-small-v2"
IMAGE_ENCODER = "google/siglip-base-patch16-224"

if __name__ == "__main__":
    from pickrank.encoders.pretrained import EncoderPin, ModelPin, Pretrained

    models = Pretrained(keep=0)
    models.load(ModelPin.resolve(CROSS_ENCODER))
    for name in (ENCODER, PROMPTED_ENCODER, IMAGE_ENCODER):
        models.load(EncoderPin.resolve(name))
