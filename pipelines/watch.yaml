# `profetl watch pipelines/watch.yaml` turns each window of a running job into a dataset at <output>/<window>/.
inputs:
  - ${PROFILES}                # the dynamic profiler's output folder
output: ${DATASETS}
to: [parquet, perfetto, report]
watch:
  poll_s: ${POLL_S:-10}
  wait_s: 300                  # then a window that has stopped changing is converted as it is
