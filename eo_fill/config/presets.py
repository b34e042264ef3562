"""The two presets: settings of one implementation."""

from eo_fill.config.settings import (
    FoldSettings,
    InputSettings,
    LargeRecord,
    MemorySettings,
    Method,
    Network,
    RegressionSettings,
    Schedule,
    ScreeningSettings,
    SelectionSettings,
    Settings,
    ShrinkageSettings,
    TeacherSettings,
)

STANDARD = Settings(
    method=Method(
        encoding="anomalies",
        linear_path=True,
        # A few held-out months are too little to learn the weights from nothing.
        teacher=TeacherSettings(
            {"trees": 0.45, "regression": 0.15, "AH": 0.15, "CH": 0.1, "E": 0.1, "EH": 0.02}
            | {"seasonal": 0.02, "climatology": 0.01},
            penalty=2,
            least_share=0.009,
        ),
        shrinkage=ShrinkageSettings(),
        corrects_residuals=True,
        screening=ScreeningSettings(),
        inputs=InputSettings(estimate_from=(-3, -2, -1, 1)),
        regression=RegressionSettings(
            predicts_drift=False,
            least_influence=0.002,
            departure_penalties=(0.02, 0.25),
            plain_departure=0.75,
        ),
        memory=MemorySettings(kriged_from=0.45),
        large=LargeRecord(),
    ),
    network=Network(width=8, depth=1, middle_layers=2, light=True),
    schedule=Schedule(
        learning_rate=0.004,
        weight_decay=0.05,
        epochs=8,
        step_limits=(120, 500),
        crop=48,
        plateau=False,
        input_dropout=0.1,
        edge_effort=0.5,
        student_effort=2,
        damping_months=64,
        most_repeats=4,
    ),
    ensemble="S-LR_FW",
    ensemble_on_held_out=True,
    iterations=2,
    warm_start=True,
    shortlist=0,
    publish="link",
    refit=True,
    cached_cells=2_000_000,
    selection=SelectionSettings(),
    folds=FoldSettings(),
    edges=0,
    second_hop=False,
    edge_handicap=1.2,
)

PAPER = Settings(
    method=Method("unit range", False, TeacherSettings(), shrinkage=None, corrects_residuals=False),
    network=Network(width=16, depth=3, middle_layers=6, light=False),
    schedule=Schedule(0.01, weight_decay=0, epochs=100, step_limits=None, crop=None, plateau=True),
    ensemble="S-NN_DW",
    ensemble_on_held_out=False,
    iterations=3,
    warm_start=False,
    shortlist=None,
    publish="edge",
    refit=False,
    cached_cells=None,
)

PRESETS = {"standard": STANDARD, "paper": PAPER}
