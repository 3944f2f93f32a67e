"""The archive: past matches as plain Parquet, in a folder or on S3.

`schema` defines the tables, `storage` holds their files, and `index` says which files have a match. The two kinds of
`writer` add rows through a `commit`, and `erasure` takes players out. `reader` reads a match back.
"""
