"""Opens the HTTP port and puts the JSON API on it."""

from covey_node.app.core import Core


def install(core: Core) -> None:
    core.settings.appliers.append(lambda settings: core.http.apply(settings.listen))
    core.on_stopping.append(core.http.stop)
