site_name: pointcarlo
site_description: Deep learning on point clouds, in pure Python on PyTorch
use_directory_urls: false
hooks: [scripts/mkdocs_hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, src]

theme:
  name: material
  font: false # The theme's own fonts would be fetched from another host.
  icon:
    logo: material/scatter-plot
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    primary: teal
    accent: teal
extra_css: [docs/style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search:
      separator: '[\s\-_.,:()]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [scripts/griffe_options.py]
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              returns_multiple_items: false
              returns_named_value: false
            filters: ["!^_", "!^(extra_repr|reset_parameters)$"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: README.md
  - Surveys:
      - Tutorial: docs/tutorial-surveys.md
      - docs/labelling.md
      - docs/terrain.md
      - docs/rasters.md
      - docs/pictures.md
      - docs/scoring.md
      - docs/cluster.md
      - docs/recipes.md
      - docs/accuracy.md
      - docs/speed.md
  - Training:
      - docs/training.md
      - docs/scenes.md
      - docs/shapes.md
      - docs/datasets.md
      - docs/sampling.md
  - Networks:
      - Tutorial: docs/tutorial-networks.md
      - docs/building.md
      - docs/networks.md
      - docs/conventions.md
      - docs/method.md
      - docs/sparse.md
      - docs/pytorch.md
      - docs/porting.md
      - docs/performance.md
  - Reference:
      - docs/glossary.md
      - docs/formats.md
      - docs/model-files.md
      - Python API:
          - Overview: docs/api.md
          - docs/api/structures.md
          - docs/api/ops.md
          - docs/api/nn.md
          - docs/api/models.md
          - docs/api/workflows.md
          - docs/api/io.md
          - docs/api/adapters.md
  - The project:
      - CONTRIBUTING.md
      - docs/architecture.md
      - CHANGELOG.md
