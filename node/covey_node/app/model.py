"""Wires roles, the named models and the `model` runner."""

from covey_node.agents import roles
from covey_node.agents.model import transcripts
from covey_node.agents.model.models import Models
from covey_node.agents.model.runner import ModelRunner
from covey_node.app.core import Core


def models_of(core: Core) -> Models:
    """Any feature may make its own, to `ask` a model."""
    return Models(lambda: core.settings.current.models, core.folders, core.clock)


def install(core: Core) -> None:
    models = models_of(core)
    runner = ModelRunner(models, transcripts.Transcripts(core.store), core.tools.filters)
    core.runners["model"] = core.setbacks.guarding(runner.run)
    core.probes["model"], core.trials["model"] = runner.probe, runner.trial
    core.host.instruction_sources.append(lambda turn: roles.standing_text(turn.settings, core.folders))
    core.host.secret_sources.append(models.keys.files)
    core.pruning.on_pruned.append(transcripts.forget_pruned)
    core.mesh.directory.on_removed.append(transcripts.forget_removed)
