"""The archive: past matches as plain Parquet, in a folder or on S3.

`schema` defines the tables and `storage` holds their files. `writer` adds rows, `reader` reads a match back, and
`report` finds what goes with winning.
"""
