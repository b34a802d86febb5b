# `make docs` builds the site into site/. No page may load anything from another address.
site_name: runner
site_description: Declarative reinforcement-learning experiments in PyTorch
strict: true

nav:
  - Start: index.md
  - Installing: installing.md
  - Tutorial: tutorial.md
  - Recipes:
      - Data splits: splits.md
      - Curricula: curricula.md
      - Networks and memory: networks.md
      - Exploration: exploration.md
      - Learned rewards: rewards.md
      - Notebooks: notebooks.md
      - When nothing learns: diagnostics.md
  - Training:
      - Configuration: configuration.md
      - Environments: environments.md
      - Env packages: env-packages.md
      - Envs in torch: tensor-envs.md
      - Several agents: games.md
      - Algorithms: algorithms.md
      - Replay buffers: buffers.md
      - Offline RL: offline.md
      - Datasets: datasets.md
      - Resuming: resuming.md
  - Studies:
      - Sweeps and tuning: sweeps.md
      - Finding runs: runs.md
      - Tracking: tracking.md
      - Reports and evaluation: reports.md
      - Export: export.md
      - Clusters: clusters.md
      - Several devices: distributed.md
  - Python:
      - From Python: python.md
      - Adding an algorithm: new-algorithm.md
      - Reference: reference.md
  - Examples:
      - Battery: examples/battery.md
      - Connect four: examples/connect_four.md
      - Maze: examples/maze.md
      - Munchausen DQN: examples/munchausen.md
      - Nim: examples/nim.md
      - Quadrotor: examples/quadrotor.md
  - About:
      - Results: results.md
      - Performance: performance.md
      - From Tianshou or RL Zoo: migrating.md
      - Glossary: glossary.md
      - Architecture: architecture.md
      - Contributing: contributing.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # web fonts would come from Google
  features: [navigation.sections, navigation.footer, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [site/style.css]
hooks: [docs/site/pages.py, docs/site/reference.py]
exclude_docs: |
  site/*.py
  __pycache__/
watch: [CONTRIBUTING.md, runner]

markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}} # as on GitHub

plugins:
  - search:
      separator: '[\s\-,:!=\[\]()"`/]+|\.(?!\d)' # so that `total_steps` finds trainer.total_steps
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null
            heading_level: 3
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
