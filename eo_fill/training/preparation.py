"""What comes before any fitting: screening the layers, planning folds and choosing predictors."""

from collections.abc import Collection, Iterable

from eo_fill.config.settings import FoldSettings, SelectionSettings, Settings
from eo_fill.core.cube import LayerCube, MaskedCube
from eo_fill.core.files import digest_of
from eo_fill.core.months import Month, describe_months, from_ordinal, ordinal
from eo_fill.core.progress import count
from eo_fill.model.artifacts import Artifact, Artifacts
from eo_fill.model.data.survey import ScreenedCube, surveys_in
from eo_fill.model.manifest import Roles
from eo_fill.model.topology import INPUT, OUTPUT, STATIC, SURVEY, Node
from eo_fill.training import predictor_choice, steps
from eo_fill.training.holdout import CutCube, Fold
from eo_fill.training.predictor_choice import Chosen, GapPlan, LayerSets
from eo_fill.training.splits import plan_split
from eo_fill.training.step_cache import KeyedCube, Step, StepCache


class Preparation:
    """Making one runs those steps."""

    def __init__(
        self, step_cache: StepCache, cube: LayerCube, roles: Roles, settings: Settings
    ) -> None:
        self.step_cache, self.setup, self.roles = step_cache, step_cache.setup, roles
        self.given, self._seed, self._refits = cube, settings.seed, settings.refit
        self.layers: Artifacts = {
            Node(SURVEY, name): self._read(steps.survey, {}, cube, name) for name in roles.layers
        }
        """The surveys, and each layer that may predict."""
        step_cache.wait("Screening the layers")
        self.surveys = surveys_in(self.setup, self.layers)
        rejected = {
            name: set(cube.months(name)) - set(map(from_ordinal, survey.described.months))
            for name, survey in self.surveys.items()
        }
        self.cube = MaskedCube(ScreenedCube(cube, self.surveys), rejected)
        """With trusted values alone."""
        self.notes = [note for name in roles.layers if (note := self._set_aside(name))]
        self.statics = {name: tuple(roles.allowed(name, roles.statics)) for name in roles.outputs}
        self.folds: list[Fold]
        self.predictors: dict[str, LayerSets]
        if settings.selection and settings.folds:
            self._choose(settings.selection, settings.folds)
        else:
            self.folds = [plan_split(self.cube, roles, settings)]
            self.predictors = {
                name: [tuple(roles.inputs)] if roles.inputs else [] for name in roles.outputs
            }
            self._prepare_predictors(roles.inputs)
            self._finish("Scaling the layers")

    def seed(self, *purpose: object) -> int:
        return int(digest_of(self._seed, *purpose)[:7], 16)

    def needs_of(self, predictors: Iterable[str]) -> Artifacts:
        nodes = [Node(kind, name) for name in predictors for kind in (SURVEY, INPUT)]
        return {node: self.layers[node] for node in nodes}

    def seen(self, fold: Fold) -> CutCube:
        return CutCube(self.cube, self.surveys, {name: own.cuts for name, own in fold.items()})

    def outputs(self, fold: Fold) -> Artifacts:
        """Their climatologies and labels, from all that the fold leaves."""
        return {
            Node(OUTPUT, name): self._read(steps.prepare_output, {}, self.seen(fold), name)
            for name in self.roles.outputs
        }

    def labels(
        self, artifacts: Artifacts, layer: str, fold: Fold, months: Collection[int]
    ) -> Artifact:
        """What the fold withholds in these months, for scoring or fitting on."""
        withheld = CutCube(self.cube, self.surveys, {layer: fold[layer].cuts}, rest=True)
        own, output = set(map(ordinal, withheld.months(layer))), Node(OUTPUT, layer)
        # A short record beside others may have no room for tuning months of its own.
        chosen = map(from_ordinal, own.intersection(months) or own.intersection(fold[layer].check))
        return self._read(steps.cache_labels, {output: artifacts[output]}, withheld, layer, chosen)

    def _read(
        self,
        step: Step,
        needs: Artifacts,
        cube: LayerCube,
        layer: str,
        months: Iterable[Month] | None = None,
    ) -> Artifact:
        ordered = sorted(cube.months(layer) if months is None else months)
        keyed = KeyedCube(cube, [cube.digest(layer, month) for month in ordered])
        numbers = list(map(ordinal, ordered))
        return self.step_cache.submit(step, needs, cube=keyed, layer=layer, months=numbers)

    def _prepare_predictors(self, names: Iterable[str]) -> None:
        for name in sorted(names):
            survey = {Node(SURVEY, name): self.layers[Node(SURVEY, name)]}
            self.layers[Node(INPUT, name)] = self._read(
                steps.prepare_input, survey, self.cube, name
            )
        for name in self.roles.statics:
            self.layers[Node(STATIC, name)] = self._read(steps.prepare_static, {}, self.given, name)

    def _choose(self, settings: SelectionSettings, folds: FoldSettings) -> None:
        roles, submit = self.roles, self.step_cache.submit
        allowed = {name: roles.allowed(name, sorted(roles.layers)) for name in roles.outputs}
        planning = {
            name: submit(
                predictor_choice.plan_gaps,
                {Node(SURVEY, own): self.layers[Node(SURVEY, own)] for own in (name, *others)},
                cube=KeyedCube(self.cube),
                layer=name,
                allowed=others,
                selection=settings,
                folds=folds,
                seed=self.seed("folds", name),
            )
            for name, others in allowed.items()
        }
        self.step_cache.wait("Planning the validation")
        plans = {name: artifact.description(GapPlan) for name, artifact in planning.items()}
        self.folds = [
            {name: plan.folds[number] for name, plan in plans.items() if number < len(plan.folds)}
            for number in range(max(len(plan.folds) for plan in plans.values()))
        ]
        read = {name: {n for own in plan.available for n in own} for name, plan in plans.items()}
        self._prepare_predictors(set().union(*read.values()))
        outputs = self.outputs({})
        choosing = {
            name: submit(
                predictor_choice.choose_predictors,
                self.needs_of(sorted(read[name]))
                | {Node(OUTPUT, name): outputs[Node(OUTPUT, name)]},
                layer=name,
                available=plan.available,
                selection=settings,
                seed=self.seed("predictors", name),
            )
            for name, plan in plans.items()
        }
        self._finish("Choosing predictors")
        self.predictors = {name: own.description(Chosen).sets for name, own in choosing.items()}
        self.notes += [
            f"{twin} is not used to fill {name}: it has the same values, and the same gaps."
            for name, plan in plans.items()
            for twin in plan.twins
        ]

    def _finish(self, label: str) -> None:
        """With the labels by which the rest of training is planned."""
        self.outputs(self.folds[0])
        if self._refits:
            self.outputs({})
        self.step_cache.wait(label)

    def _set_aside(self, layer: str) -> str | None:
        if not (distrusted := self.surveys[layer].described.distrusted):
            return None
        return (
            f"{layer} has {count(sum(distrusted.values()), 'value')} that cannot be right, in "
            f"{describe_months(map(from_ordinal, distrusted))}. The model does not use them."
        )
