# The same job on a Dask cluster, through Apache Beam. Needs the `s3` and `dask` extras, here and on the workers.
# The workers share no disk: they need only their own credentials for the store.
inputs:
  - path: ${PROFILES}
    storage_options: &store
      endpoint_url: ${S3_ENDPOINT}
output:
  path: ${DATASET}
  storage_options: *store
runner:
  beam:
    runner: DaskRunner
    options:
      dask_client_address: ${DASK_SCHEDULER}   # tcp://scheduler:8786
