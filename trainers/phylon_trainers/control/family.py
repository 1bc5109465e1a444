"""The family `control`. Its data is `gym:ID`, or the name of a user's `NetworkProblem`.

Every family is loaded to see whether it suits a user's data, so Numba is imported only later.
"""

from collections.abc import Mapping
from typing import Any

from joblib import cpu_count

from phylon.errors import InputError
from phylon.genomes.nodes.genome import NodeGraph
from phylon.genomes.nodes.wiring_space import TaskSpace
from phylon.interfaces.assessment import Assessment
from phylon.interfaces.data_source import Dataset, DataSource, Sources
from phylon.interfaces.family import Family, Model
from phylon.interfaces.problem import NetworkProblem, TaskSettings
from phylon.interfaces.settings import Settings
from phylon.interfaces.strategy import Method
from phylon.utils import user_code
from phylon.utils.hashing import digest
from phylon_trainers.common import problems
from phylon_trainers.control.environment import Environment
from phylon_trainers.control.settings import ControlSettings
from phylon_trainers.control.task import ControlTask, TravellingTask

# The weights of one run hold for another only under the same values of these.
FIXED = ("activation", "genome_encoding", "output_activation")
ERRORS_TO_STOP = 2.0  # of the difference between the validation's mean and the test's


class ControlSource(DataSource):
    reads = "a control task, as in gym:CartPole-v1 or a NetworkProblem's file.py:Class"

    def __init__(self, given: Sources, settings: ControlSettings) -> None:
        problems.refuse_splits(given)
        task: ControlTask
        if given.data.startswith(user_code.GYM):
            task = Environment(given.data, settings.gym_options, settings.valid_episodes)
        elif settings.gym_options:
            raise InputError("'gym_options' is only for gym:ID. Leave it out.")
        else:
            values = settings.model_dump(mode="json")
            task = TravellingTask(given.data, _problem_type(given.data).pick(values), values)
        counts = {"input": task.inputs, "output": task.outputs}
        self.task = task
        sizes = " and ".join(f"{n} {noun}{'s' * (n > 1)}" for noun, n in counts.items())
        self.dataset = Dataset(f"a task with {sizes}", {"task": digest([task.name, sizes])}, {})

    @classmethod
    def accepts(cls, source: str, given: Mapping[str, Any]) -> bool:
        if not user_code.is_code(source):
            return source.startswith(user_code.GYM)
        found = user_code.load(source)
        return isinstance(found, type) and issubclass(found, NetworkProblem)


class ControlFamily(Family):
    data_source = ControlSource
    settings_type = ControlSettings
    space_type = TaskSpace
    default_strategy = "neat"
    implies = problems.IMPLIED
    fixed_epochs = 1
    has_final_training = False
    formats = ("python", "json")
    objectives = {"reward": True}
    data_settings = ("goal", "deterministic", "gym_options")

    def __init__(self, given: Sources, settings: ControlSettings) -> None:
        from phylon_trainers.control import assessment, runners

        self.data = ControlSource(given, settings)
        self._task = task = self.data.task
        goal = task.goal if settings.goal is None else settings.goal
        self.settings = self._settings = settings.model_copy(update={"goal": goal})
        self.space = space = _space(task, settings)
        self.basis = _basis(task, settings, space, given)
        self.default_workers = max(1, cpu_count() // settings.threads)

        self.search_split = "train" if space.is_noisy else "valid"
        counts = (settings.episodes, settings.valid_episodes) if space.is_noisy else (1, 1)
        self._episodes = runners.Episodes(*counts, settings.test_episodes)
        common = (task, self.basis["network"], self._episodes, settings.model_dump(mode="json"))
        self.candidates, self.test = runners.CandidateRunner(*common), runners.TestRunner(*common)
        self.final = runners.ModelRunner(*common)
        self.test_jobs = 2 if task.is_deterministic else self._episodes.test / self._episodes.valid
        self.assessment_seconds = assessment.SECONDS if isinstance(task, Environment) else 0.0

    def is_solved_by(self, metrics: Mapping[str, float]) -> bool:
        goal, counts = self._settings.goal, self._episodes
        error = metrics.get("reward_std", 0.0) * (1 / counts.valid + 1 / counts.test) ** 0.5
        is_wanted = self._settings.stop_at_goal and goal is not None
        return is_wanted and metrics["reward"] - ERRORS_TO_STOP * error >= (goal or 0)

    def assess(self, answers: list[float], model: bytes, parent: bytes | None) -> Assessment:
        from phylon_trainers.control.assessment import assess

        return assess(self._task, answers, self._settings, model)

    @classmethod
    def settings_for(cls, source: str) -> type[Settings]:
        if not user_code.is_code(source):
            return ControlSettings
        return problems.with_fields_of(_problem_type(source), ControlSettings)

    @classmethod
    def check(cls, method: Method[Any], settings: ControlSettings) -> None:
        # A problem that declares one of these again may have given it a wider type.
        TaskSettings.pick(settings.model_dump())
        if (
            method.implies.get("genome_encoding", settings.genome_encoding)
            != settings.genome_encoding
        ):
            raise InputError(
                "hyperneat evolves CPPNs, so it cannot have genome_encoding = direct, or start "
                "from a run that had it. Use --strategy neat."
            )
        if settings.genome_encoding == "cppn" and settings.recurrent:
            raise InputError(
                "hyperneat's networks have no memory. Set recurrent=false, or use neat."
            )

    @classmethod
    def load_model(cls, artifact: bytes) -> Model:
        from phylon_trainers.control.scoring import ScorableModel

        return ScorableModel.from_bytes(artifact)

    @classmethod
    def model_of(cls, spec: Any, weights: bytes | None, basis: Any) -> Model:
        from phylon_trainers.control.scoring import ScorableModel

        assert weights is not None
        return ScorableModel(NodeGraph.from_spec(spec), weights, basis["network"])


def _problem_type(source: str) -> type[NetworkProblem]:
    return problems.problem_type(source, NetworkProblem)  # type: ignore[type-abstract]


def _space(task: ControlTask, settings: ControlSettings) -> TaskSpace:
    inputs, outputs = task.inputs, task.outputs
    if settings.genome_encoding == "cppn":
        if not (layers := task.coordinates):
            raise InputError(
                f"hyperneat needs to know where the inputs and outputs are, and {task.name} does "
                "not say. Write a NetworkProblem with a method `coordinates`, or use neat."
            )
        inputs, outputs = 3 * len(layers[0][0]) + 1, 2 * (len(layers) - 1)
    if (first := (inputs + 1) * outputs) > settings.max_params:
        raise InputError(
            f"The first network has {first:,} connections, over max_params = "
            f"{settings.max_params:,}. For many inputs and outputs, hyperneat is better."
        )
    is_noisy = not settings.deterministic
    return TaskSpace(settings, inputs, outputs, recurrent=settings.recurrent, is_noisy=is_noisy)


def _basis(
    task: ControlTask, settings: ControlSettings, space: TaskSpace, given: Sources
) -> Mapping[str, Any]:
    """A run that starts from another scales its inputs as that one did, which its weights need."""
    if (stored := given.history.stored) and stored.basis:
        return stored.basis
    about = task.about()
    if settings.genome_encoding == "cppn":
        about["coordinates"] = task.coordinates
    basis = {name: getattr(settings, name) for name in FIXED}
    basis["inputs and outputs"] = [space.inputs, space.outputs]
    if first := given.history.basis:
        wanted = basis | ({"recurrent": settings.recurrent} if "recurrent" in first else {})
        for name, value in wanted.items():
            if first[name] != value:
                raise InputError(
                    f"The first run's networks have {name} = {first[name]}, and this one needs "
                    f"{value}. Evolve a new network."
                )
        if "environment" in about and "environment" in first["network"]:
            earlier = first["network"]["environment"]
            about["environment"] |= {name: earlier[name] for name in ("centre", "scale")}
        elif "environment" in about or "environment" in first["network"]:
            raise InputError("A gym environment and a NetworkProblem cannot share their networks.")
        if "coordinates" in about:
            about["evolved_sizes"] = first["network"]["evolved_sizes"]
    elif "coordinates" in about:
        about["evolved_sizes"] = [len(layer) for layer in about["coordinates"]]
    return basis | ({"recurrent": True} if settings.recurrent else {}) | {"network": about}
