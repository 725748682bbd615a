site_name: recordmill
site_description: Prepare training datasets with Apache Beam and Arrow, without TensorFlow
site_dir: build/site
strict: true
# So that the pages open straight from the disk.
use_directory_urls: false
theme:
  name: readthedocs
  # It would be loaded from another host.
  highlightjs: false
  navigation_depth: 2
extra_css: [site/extra.css]
hooks: [docs/site/linked_files.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - toc: {permalink: true}

nav:
  - index.md
  - install.md
  - tutorial.md
  - Guides:
      - guides/movielens.md
      - guides/next-item.md
      - guides/two-tower.md
      - guides/churn.md
      - guides/forecast.md
      - guides/daily-clicks.md
      - guides/crawl.md
      - guides/pretrain.md
      - guides/chat-sft.md
      - guides/preferences.md
      - guides/image-captions.md
      - guides/retrieval.md
      - guides/speech.md
      - guides/more-jobs.md
  - Concepts:
      - config.md
      - working-loop.md
      - inputs.md
      - sharding.md
      - leaks.md
      - relations.md
      - windows.md
      - features.md
      - text.md
      - chats.md
      - models.md
      - pictures.md
      - datasets.md
      - reruns.md
      - loading.md
      - serving.md
      - python.md
      - architecture.md
  - Formats:
      - formats/csv.md
      - formats/jsonl.md
      - formats/tfrecord.md
      - formats/parquet.md
      - formats/others.md
      - formats/crawls.md
      - formats/models.md
      - formats/files.md
      - formats/fixed-length.md
      - formats/tables.md
      - formats/delta.md
      - formats/iceberg.md
      - formats/maxcompute.md
      - formats/sql.md
      - formats/checkpoint.md
      - formats/events.md
  - Reference:
      - commands.md
      - steps.md
      - jobs.md
      - stored-files.md
      - migrating.md
  - Operations:
      - inspecting.md
      - running.md
      - scaling.md
      - performance.md
      - tested.md
