# CIFAR-10's binary batches to TFRecord.
params:
  input: null   # Such as cifar-10-batches-bin/data_batch_*.bin.
  output: null  # The folder to write.
steps:
  # `image` holds the red, green and blue planes of 32x32. Leftover bytes fail the run.
  - type: read_fixed_length
    path: ${input}
    record_bytes: 3073
    fields:
      - {name: label, type: uint8}
      - {name: image, type: bytes, length: 3072}
  - type: write_tfrecord
    path: ${output}
