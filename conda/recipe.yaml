# `make conda` builds this with rattler-build, and tries it in a fresh environment.
# tests/integration/test_recipe.py holds the version and the requirements to pyproject.toml.
package:
  name: runner
  version: 0.1.0

source:
  path: ..
  filter: [pyproject.toml, README.md, runner/**, conf/**]

build:
  noarch: python
  script: ${{ PYTHON }} -m pip install . --no-deps --no-build-isolation

requirements:
  host:
    - python >=3.11,<3.14
    - hatchling >=1.27
    - pip
  run:
    - python >=3.11,<3.14
    - cxx-compiler # graphs are compiled on the machine that trains
    - cloudpickle >=2.2
    - filelock >=3.16.1
    - gymnasium >=1.2.2,<2
    - h5py >=3.11,<4
    - hydra-core >=1.3.2,<1.4
    - jinja2 >=3.1.2,<4
    - matplotlib-base >=3.10,<4
    - mlflow >=3.10.1,<4
    - numpy >=2.1,<3
    - omegaconf >=2.3,<2.4
    - pandas >=2.2.2,<4
    - platformdirs >=4
    - psutil >=5.9.5
    - pyarrow >=18
    - pydantic >=2.11,<3
    - python-xxhash >=3.4.1,<5
    - pytorch >=2.8,<3
    - pyyaml >=6.0.1
    - rich >=13.9.4
    - scipy >=1.13,<2

about:
  summary: "Declarative reinforcement-learning experiments: exact counts, exact resume, compiled updates"
