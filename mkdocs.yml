site_name: gridood
site_description: Grid codes, diverse selection and out-of-distribution generalisation for PyTorch
site_dir: build/site
# Each page is a file of its own name, so the built site also opens without a server.
use_directory_urls: false

hooks:
  - scripts/site/full_reference.py
  - scripts/site/repository_links.py
watch: [README.md, gridood]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The reader's own fonts. The site fetches nothing from other hosts.
  icon:
    logo: material/hexagon-multiple
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.top
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Use dark colours }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Use light colours }
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # GitHub's anchors, so that a link to a heading works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, returns_multiple_items: false, returns_named_value: false }
            extensions: [scripts/site/attribute_comments.py]
            filters: ["!^_", "!^extra_repr$"]
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - start.md
  - Experiments:
      - Running them: experiments.md
      - own-data.md
      - extending.md
      - gpus.md
  - Library:
      - modules.md
      - selection.md
      - ops.md
  - Measurements:
      - results.md
      - speed.md
  - Reference:
      - Names and words: reference.md
      - docstrings.md
      - flags.md
      - changelog.md
      - contributing.md
