"""The pretrained models that tests and benchmarks use. `make models` runs this to fetch them."""

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"

if __name__ == "__main__":
    from sentence_transformers import CrossEncoder, SentenceTransformer

    SentenceTransformer(ENCODER)
    CrossEncoder(CROSS_ENCODER)
