site_name: gridood
site_description: Grid codes, diverse selection and out-of-distribution generalisation for PyTorch
site_dir: build/site
# Each page is a file of its own name, so the built site also opens without a server.
use_directory_urls: false

hooks:
  - scripts/site/repository_links.py
  - scripts/site/reference.py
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
    - navigation.tabs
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
  - Start:
      - Home: index.md
      - getting-started.md
      - install.md
      - Tutorial: tutorial.md
  - In your own code:
      - Select diverse items:
          - coreset.md
          - selection.md
          - select-command.md
          - dpp.md
      - Add modules to a model:
          - codes.md
          - attention.md
          - rotary.md
          - decoding.md
          - onnx.md
      - Work with the native ops:
          - ops.md
          - cuda.md
          - profiling.md
  - Experiments:
      - Run and compare:
          - experiments.md
          - sweeps.md
          - inspect.md
      - Bring your own:
          - own-data.md
          - own-cells.md
          - extending.md
      - Scale up:
          - clusters.md
          - large-spaces.md
  - Results:
      - reproduce.md
      - beyond.md
      - raven.md
      - binding.md
      - performance.md
      - tuning.md
  - Reference:
      - reference.md
      - Python API:
          - api/dpp.md
          - api/codes.md
          - api/nn.md
          - api/runs.md
          - api/parts.md
          - api/ops.md
      - api/commands.md
      - data-files.md
      - glossary.md
      - changelog.md
  - Contributing: contributing.md
