# CIFAR-10's binary batches to TFRecord. `image` holds the red, green and blue planes of 32x32.
params:
  input: null    # for example cifar-10-batches-bin/data_batch_*.bin
  output: null
steps:
  - type: read_fixed_length
    path: ${input}
    record_bytes: 3073
    fields:
      - {name: label, type: uint8}
      - {name: image, type: bytes, length: 3072}
  - type: write_tfrecord
    path: ${output}
