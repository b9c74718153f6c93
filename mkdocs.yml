# `make docs` builds the manual into site/. A broken link or anchor fails the build.
site_name: reid_zoo
site_description: Person re-identification with bit-packed codes
strict: true
use_directory_urls: false  # so that site/index.html also works without a server

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Finding people:
      - Models: models.md
      - Search: search.md
      - Galleries: gallery.md
      - Deciding who it is: calibration.md
      - Linking tracks: linking.md
      - Clustering: clustering.md
  - Your own site:
      - Labelled data: data.md
      - Evaluation: evaluation.md
      - New cameras: new-cameras.md
      - Responsible use: responsible-use.md
  - Deploying:
      - The gallery server: gallery-server.md
      - PostgreSQL: postgresql.md
      - Serving a model: serving.md
      - Importing and exporting: importing-exporting.md
      - Speed: speed.md
  - Research:
      - Training: training.md
      - Tuning: tuning.md
      - The papers' experiments: experiments.md
  - Developing:
      - Architecture: architecture.md
      - Saved models: saved-models.md
      - Contributing: contributing.md
  - Reference:
      - Commands: reference/commands.md
      - Models and codes: reference/models.md
      - Galleries and search: reference/galleries.md
      - Identifying and grouping: reference/identity.md
      - Data: reference/data.md
      - Evaluation: reference/evaluation.md
      - Training: reference/training.md
      - Serving: reference/serving.md
      - Extending: reference/extending.md
      - Errors: reference/errors.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

exclude_docs: |
  hooks.py
  __pycache__/

hooks:
  - docs/hooks.py

theme:
  name: material
  font: false  # the theme would fetch its fonts from Google
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # read the source and import nothing, least of all TensorFlow
            docstring_style: google
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            extensions: [docs/hooks.py:Examples]
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
