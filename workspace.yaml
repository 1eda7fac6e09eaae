# `dagster dev` serves the recipe that CORPUS_ASSETS_RECIPE names, else data/recipe.yaml.
load_from:
  - python_module:
      module_name: corpus_assets.definitions
      location_name: corpus_assets
