"""A bundle's catalogue, as one Arrow file with a row for each item."""

import numpy as np
import pyarrow as pa

from pickrank.data.catalogue import MOST_HELD, Catalogue
from pickrank.data.columns import HASH, TEXT, objects, to_numpy
from pickrank.data.contents import Contents
from pickrank.data.mapped_vectors import MappedVectors
from pickrank.encoders.pins import EncoderPin
from pickrank.schema.images import Image
from pickrank.system.shared_files import Content


def catalogue_file(catalogue: Catalogue) -> Content:
    contents = catalogue.contents
    # An inline image was needed only for its vector.
    images = objects(
        each if not each or isinstance(each.source, str) else Image(each.digest)
        for each in contents.images
    )
    described = contents.with_columns(
        images=images, embeddings=Contents.embeddings.defaults(len(contents))
    )
    vectors = pa.FixedSizeListArray.from_arrays(contents.matrix().ravel(), contents.dim)
    table = pa.table(
        TEXT.to_arrow("id", catalogue.ids)
        | described.to_arrow()
        | HASH.to_arrow("key", contents.keys())
        | {"embedding": vectors},
        metadata={"retired": str(catalogue.retired)},
    )

    def write(sink: pa.NativeFile) -> pa.NativeFile:
        with pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table)
        return sink

    # A buffer that grew as it was written would take up to twice the memory.
    content = pa.allocate_buffer(write(pa.MockOutputStream()).size())
    write(pa.FixedSizeBufferWriter(content))
    return memoryview(content).cast("B")


def read_catalogue(content: Content, encoder: EncoderPin | None) -> Catalogue:
    table = pa.ipc.open_file(pa.py_buffer(content)).read_all()
    matrix = table["embedding"].chunk(0).values.to_numpy().reshape(len(table), -1)
    vectors = MappedVectors(matrix, np.arange(len(table)))
    contents = Contents.from_arrow(table.drop_columns("embedding")).with_columns(
        embeddings=vectors if len(table) > MOST_HELD else np.asarray(vectors)
    )
    retired = int(table.schema.metadata[b"retired"])
    return Catalogue(
        to_numpy(table["id"]), contents.with_keys(to_numpy(table["key"])), encoder, retired
    )
