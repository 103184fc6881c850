path: examples/ner
keep_columns: [tag]
class_columns: [tag]
