"""The fields and enumerations of parquet.thrift that the pages of vectors need, under that file's own names."""

from .thrift import BINARY, I32, I64, LIST, STRUCT, Field

PHYSICAL_TYPES = {"int8": 1, "float32": 4, "float64": 5, "float16": 7}  # INT32, FLOAT, DOUBLE, FIXED_LEN_BYTE_ARRAY
UNCOMPRESSED = 0


class Encoding:
    PLAIN = 0
    RLE = 3
    RLE_DICTIONARY = 8


class PageType:
    DATA_PAGE = 0
    DICTIONARY_PAGE = 2


class FileMetaData:
    num_rows = Field(3, I64)
    row_groups = Field(4, LIST, STRUCT)
    key_value_metadata = Field(5, LIST, STRUCT)


class KeyValue:
    key = Field(1, BINARY)
    value = Field(2, BINARY)


class RowGroup:
    columns = Field(1, LIST, STRUCT)
    total_byte_size = Field(2, I64)
    num_rows = Field(3, I64)
    file_offset = Field(5, I64)
    total_compressed_size = Field(6, I64)


class ColumnChunk:
    file_offset = Field(2, I64)  # deprecated, and always 0
    meta_data = Field(3, STRUCT)


class ColumnMetaData:
    type = Field(1, I32)
    encodings = Field(2, LIST, I32)
    path_in_schema = Field(3, LIST, BINARY)
    codec = Field(4, I32)
    num_values = Field(5, I64)
    total_uncompressed_size = Field(6, I64)
    total_compressed_size = Field(7, I64)
    data_page_offset = Field(9, I64)
    dictionary_page_offset = Field(11, I64)


class PageHeader:
    type = Field(1, I32)
    uncompressed_page_size = Field(2, I32)
    compressed_page_size = Field(3, I32)
    data_page_header = Field(5, STRUCT)
    dictionary_page_header = Field(7, STRUCT)


class DataPageHeader:
    num_values = Field(1, I32)
    encoding = Field(2, I32)
    definition_level_encoding = Field(3, I32)
    repetition_level_encoding = Field(4, I32)


class DictionaryPageHeader:
    num_values = Field(1, I32)
    encoding = Field(2, I32)
