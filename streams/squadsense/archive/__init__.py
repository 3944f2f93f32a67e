"""The archive: past matches as plain Parquet, in a folder or on S3."""
