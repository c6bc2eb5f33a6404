# From one bucket to another. Credentials come from the environment: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
# Needs the `s3` extra. Leave out `endpoint_url` for AWS; set it for MinIO, OBS or OSS.
# The paths may also be obs:// or oss:// URLs.
inputs:
  - path: ${PROFILES}          # s3://profiles/job-42/
    storage_options: &store
      endpoint_url: ${S3_ENDPOINT}
output:
  path: ${DATASET}             # s3://datasets/job-42
  storage_options: *store
