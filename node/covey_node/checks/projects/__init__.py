"""Finds how a project installs and runs its tests, from nothing but the files of a commit."""

from covey_node.checks.projects import compiled, javascript, python
from covey_node.checks.projects.recipes import Project, Recipe


def recipes_for(project: Project) -> list[Recipe]:
    """One for each language that has tests at the top of the repository."""
    finders = (python.recipe, javascript.recipe, compiled.rust_recipe, compiled.go_recipe)
    return [recipe for find in finders if (recipe := find(project))]
