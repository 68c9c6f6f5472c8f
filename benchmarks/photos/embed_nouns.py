"""Writes the embeddings of the built-in nouns: python -m benchmarks.photos.embed_nouns"""

from medic_jax.photos.vocabulary import EMBEDDINGS, NOUNS, read_nouns, write_embeddings

if __name__ == "__main__":
    write_embeddings(read_nouns(NOUNS), EMBEDDINGS)
