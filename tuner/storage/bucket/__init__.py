"""The store of an experiment in S3, Google Cloud Storage or Azure Blob Storage."""
