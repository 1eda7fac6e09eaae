"""One report on every asset of a recipe, as a page and as Markdown. It knows no kind, only their common files."""
