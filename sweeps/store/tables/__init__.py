"""The Parquet tables and the manifest, which derive from the journal."""
