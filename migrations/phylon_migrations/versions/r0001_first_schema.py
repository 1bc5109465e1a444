"""The first schema: the tables, and the views that users query."""

from uuid import uuid4

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

VIEWS = {
    "runs": """
        SELECT r.name, r.strategy, r.status, r.seed, r.settings, s.name AS sweep, r.mlflow_run_id,
               r.started_at, r.heartbeat_at, r.trainer, r.data, r.dataset, r.environment, r.seconds,
               r.stop_reason, r.error,
               (SELECT g.champion FROM core_generations g WHERE g.run_id = r.id
                ORDER BY g.number DESC LIMIT 1) AS champion, t.number AS trial
        FROM core_runs r
        LEFT JOIN core_trials t ON t.id = r.trial_id
        LEFT JOIN core_sweeps s ON s.id = t.sweep_id""",
    "sweeps": """
        SELECT name, metric, direction, definition, mlflow_run_id, started_at FROM core_sweeps""",
    "trials": """
        SELECT s.name AS sweep, t.number AS trial, t.status, t.value AS mean, t.spread, t.error,
               t.started_at, t.finished_at
        FROM core_trials t
        JOIN core_sweeps s ON s.id = t.sweep_id""",
    "trial_params": """
        SELECT s.name AS sweep, t.number AS trial, p.setting, p.value, p.number
        FROM core_trial_params p
        JOIN core_trials t ON t.id = p.trial_id
        JOIN core_sweeps s ON s.id = t.sweep_id""",
    "datasets": "SELECT fingerprint, description, split FROM core_datasets",
    "genomes": "SELECT hash, kind, spec FROM core_genomes",
    "individuals": """
        SELECT r.name AS run, i.number AS individual, i.genome, i.born, i.operator
        FROM core_individuals i
        JOIN core_runs r ON r.id = i.run_id""",
    "mutations": """
        SELECT r.name AS run, m.individual, m.step, m.kind, m.detail
        FROM core_mutations m
        JOIN core_runs r ON r.id = m.run_id""",
    "generations": """
        SELECT r.name AS run, g.number AS generation, g.phase, g.champion, g.seconds, g.finished_at,
               g.evaluations, g.compute
        FROM core_generations g
        JOIN core_runs r ON r.id = g.run_id""",
    "population": """
        SELECT r.name AS run, m.generation, m.slot, m.individual, i.genome,
               m.generation - i.born AS age, e.fitness, e.loss, e.params, e.accuracy, m.niche
        FROM core_members m
        JOIN core_runs r ON r.id = m.run_id
        JOIN core_individuals i ON i.run_id = m.run_id AND i.number = m.individual
        JOIN core_evaluations e ON e.id = m.evaluation_id""",
    "lineage": """
        SELECT r.name AS run, p.child, p.parent, o.name AS parent_run, p.role, i.operator,
               i.born AS generation
        FROM core_parents p
        JOIN core_runs r ON r.id = p.run_id
        JOIN core_runs o ON o.id = p.parent_run_id
        JOIN core_individuals i ON i.run_id = p.run_id AND i.number = p.child""",
    "predictions": """
        SELECT r.name AS run, p.individual, i.genome, i.born AS generation,
               p.fitness AS predicted, p.deviation
        FROM core_predictions p
        JOIN core_runs r ON r.id = p.run_id
        JOIN core_individuals i ON i.run_id = p.run_id AND i.number = p.individual""",
    "evaluations": """
        SELECT r.name AS run, e.genome, e.status, e.error, e.seconds, e.finished_at, e.curve,
               e.key, e.failure, e.fitness, e.loss, e.accuracy, e.params, e.metrics, e.artifact
        FROM core_evaluations e
        JOIN core_runs r ON r.id = e.run_id""",
    "results": """
        SELECT r.name AS run, f.individual, x.split, x.metric, x.value, f.epochs,
               x.final AS final_number
        FROM core_results x
        JOIN core_runs r ON r.id = x.run_id
        JOIN core_finals f ON f.run_id = x.run_id AND f.number = x.final""",
}

# Only this view reads JSON, for which there is no portable SQL.
GENES = {
    "sqlite": """
        SELECT g.hash AS genome, j.key AS position, json_extract(j.value, '$.op') AS op,
               json_extract(j.value, '$.inputs') AS inputs,
               json_extract(j.value, '$.kernel') AS kernel,
               json_extract(j.value, '$.depth') AS depth,
               json_extract(j.value, '$.target') AS target
        FROM core_genomes g, json_each(g.spec, '$.genes') j
        UNION ALL
        SELECT g.hash, row_number() OVER (PARTITION BY g.hash ORDER BY n.key, s.key) - 1,
               'connection', '[' || s.value || ']', NULL, NULL,
               json_extract(g.spec, '$.inputs') + 1 + n.key
        FROM core_genomes g, json_each(g.spec, '$.nodes') n, json_each(n.value) s""",
    "postgresql": """
        SELECT g.hash AS genome, j.n - 1 AS position, j.value ->> 'op' AS op,
               replace(j.value ->> 'inputs', ' ', '') AS inputs,
               CAST(j.value ->> 'kernel' AS integer) AS kernel,
               CAST(j.value ->> 'depth' AS integer) AS depth,
               CAST(j.value ->> 'target' AS bigint) AS target
        FROM core_genomes g,
             json_array_elements(CAST(g.spec AS json) -> 'genes') WITH ORDINALITY j(value, n)
        UNION ALL
        SELECT g.hash, row_number() OVER (PARTITION BY g.hash ORDER BY n.n, s.n) - 1,
               'connection', '[' || s.value || ']', NULL, NULL,
               CAST(CAST(g.spec AS json) ->> 'inputs' AS integer) + n.n
        FROM core_genomes g,
             json_array_elements(CAST(g.spec AS json) -> 'nodes') WITH ORDINALITY n(value, n),
             json_array_elements_text(n.value) WITH ORDINALITY s(value, n)""",
}

# Left to guess, SQLite takes a run to have ten rows, and reads all of one for each step of a
# recursive query. These give the rows of a usual table, and of each leading part of its index.
STATISTICS = {
    ("core_individuals", "sqlite_autoindex_core_individuals_1"): "1000000 100000 1",
    ("core_parents", "sqlite_autoindex_core_parents_1"): "1000000 100000 2 1",
    ("core_parents", "ix_core_parents_parent_run_id_parent"): "1000000 100000 3",
    ("core_mutations", "sqlite_autoindex_core_mutations_1"): "1000000 100000 2 1",
    ("core_members", "sqlite_autoindex_core_members_1"): "1000000 100000 100 1",
    ("core_members", "ix_core_members_run_id_individual_generation"): "1000000 100000 2 1",
    ("core_evaluations", "ix_core_evaluations_run_id"): "1000000 100000",
    ("core_generations", "sqlite_autoindex_core_generations_1"): "10000 1000 1",
}

TABLES = (
    "core_identity",
    "core_datasets",
    "core_genomes",
    "core_sweeps",
    "core_trials",
    "core_trial_params",
    "core_runs",
    "core_evaluations",
    "core_weights",
    "core_individuals",
    "core_ancestors",
    "core_finals",
    "core_generations",
    "core_mutations",
    "core_predictions",
    "core_parents",
    "core_members",
    "core_results",
)


def upgrade() -> None:
    create_tables()
    op.execute(f"INSERT INTO core_identity VALUES ('{uuid4().hex[:12]}')")
    for table in ("core_weights", "core_ancestors", "core_finals", "core_members"):
        op.create_index(f"ix_{table}_evaluation_id", table, ["evaluation_id"])
    column = "champion_evaluation_id"
    op.create_index(f"ix_core_generations_{column}", "core_generations", [column])
    for name, query in (VIEWS | {"genes": GENES[op.get_bind().dialect.name]}).items():
        op.execute(f"CREATE VIEW {name} AS {query}")
    if op.get_bind().dialect.name == "sqlite":
        op.execute("ANALYZE sqlite_master")  # which makes their table, and later reads it
        for (table, index), counts in STATISTICS.items():
            op.execute(f"INSERT INTO sqlite_stat1 VALUES ('{table}', '{index}', '{counts}')")
        op.execute("ANALYZE sqlite_master")


def downgrade() -> None:
    for name in [*VIEWS, "genes"]:
        op.execute(f"DROP VIEW {name}")
    for name in reversed(TABLES):
        op.drop_table(name)
    if op.get_bind().dialect.name == "sqlite":
        op.drop_table("sqlite_stat1")


def create_tables() -> None:
    op.create_table(
        "core_identity",
        sa.Column("uid", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("uid", name="pk_core_identity"),
    )
    op.create_table(
        "core_datasets",
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("fingerprints", sa.Text(), nullable=False),
        sa.Column("split", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("fingerprint", name="pk_core_datasets"),
    )
    op.create_table(
        "core_genomes",
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("spec", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("hash", name="pk_core_genomes"),
    )
    op.create_table(
        "core_sweeps",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("trainer", sa.Text(), nullable=False),
        sa.Column("home", sa.Text(), nullable=False),
        sa.Column("definition", sa.Text(), nullable=False),
        sa.Column("datasets", sa.Text(), nullable=False),
        sa.Column("metric", sa.Text(), nullable=False),
        sa.Column("direction", sa.Text(), nullable=False),
        sa.Column("mlflow_run_id", sa.Text(), nullable=True),
        sa.Column("started_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_core_sweeps"),
        sa.UniqueConstraint("name", name="uq_core_sweeps_name"),
        sa.UniqueConstraint("uid", name="uq_core_sweeps_uid"),
    )
    op.create_table(
        "core_trials",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("sweep_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("choices", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("scores", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=True),
        sa.Column("spread", sa.Double(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("started_at", sa.DateTime(), nullable=False),
        sa.Column("finished_at", sa.DateTime(), nullable=True),
        sa.ForeignKeyConstraint(["sweep_id"], ["core_sweeps.id"], name="fk_core_trials_sweep_id"),
        sa.PrimaryKeyConstraint("id", name="pk_core_trials"),
        sa.UniqueConstraint("sweep_id", "key", name="uq_core_trials_sweep_id_key"),
        sa.UniqueConstraint("sweep_id", "number", name="uq_core_trials_sweep_id_number"),
    )
    op.create_table(
        "core_runs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("strategy", sa.Text(), nullable=False),
        sa.Column("trainer", sa.Text(), nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
        sa.Column("home", sa.Text(), nullable=False),
        sa.Column("dataset", sa.Text(), nullable=False),
        sa.Column("seed", sa.BigInteger(), nullable=False),
        sa.Column("settings", sa.Text(), nullable=False),
        sa.Column("given", sa.Text(), nullable=False),
        sa.Column("environment", sa.Text(), nullable=False),
        sa.Column("terminals", sa.Text(), nullable=False),
        sa.Column("basis", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=True),
        sa.Column("files", sa.Text(), nullable=True),
        sa.Column("stop_reason", sa.Text(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("trial_id", sa.Integer(), nullable=True),
        sa.Column("mlflow_run_id", sa.Text(), nullable=True),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("started_at", sa.DateTime(), nullable=False),
        sa.Column("heartbeat_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(
            ["dataset"], ["core_datasets.fingerprint"], name="fk_core_runs_dataset"
        ),
        sa.ForeignKeyConstraint(["trial_id"], ["core_trials.id"], name="fk_core_runs_trial_id"),
        sa.PrimaryKeyConstraint("id", name="pk_core_runs"),
        sa.UniqueConstraint("name", name="uq_core_runs_name"),
        sa.UniqueConstraint("trial_id", "seed", name="uq_core_runs_trial_id_seed"),
        sa.UniqueConstraint("uid", name="uq_core_runs_uid"),
    )
    op.create_table(
        "core_trial_params",
        sa.Column("trial_id", sa.Integer(), nullable=False),
        sa.Column("setting", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("exact", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.Column("number", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["trial_id"], ["core_trials.id"], name="fk_core_trial_params_trial_id"
        ),
        sa.PrimaryKeyConstraint("trial_id", "setting", name="pk_core_trial_params"),
    )
    op.create_table(
        "core_evaluations",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("genome", sa.Text(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("failure", sa.Text(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("fitness", sa.Double(), nullable=True),
        sa.Column("loss", sa.Double(), nullable=True),
        sa.Column("accuracy", sa.Double(), nullable=True),
        sa.Column("params", sa.BigInteger(), nullable=True),
        sa.Column("metrics", sa.Text(), nullable=False),
        sa.Column("test", sa.Text(), nullable=False),
        sa.Column("curve", sa.Text(), nullable=False),
        sa.Column("answers", sa.Text(), nullable=False),
        sa.Column("has_weights", sa.Boolean(), nullable=False),
        sa.Column("artifact", sa.Text(), nullable=True),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(
            ["genome"], ["core_genomes.hash"], name="fk_core_evaluations_genome"
        ),
        sa.ForeignKeyConstraint(["run_id"], ["core_runs.id"], name="fk_core_evaluations_run_id"),
        sa.PrimaryKeyConstraint("id", name="pk_core_evaluations"),
    )
    op.create_index("ix_core_evaluations_genome", "core_evaluations", ["genome"])
    op.create_index("ix_core_evaluations_key", "core_evaluations", ["key"])
    op.create_index("ix_core_evaluations_run_id", "core_evaluations", ["run_id"])
    op.create_table(
        "core_weights",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("evaluation_id", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["evaluation_id"], ["core_evaluations.id"], name="fk_core_weights_evaluation_id"
        ),
        sa.ForeignKeyConstraint(["run_id"], ["core_runs.id"], name="fk_core_weights_run_id"),
        sa.PrimaryKeyConstraint("run_id", "evaluation_id", name="pk_core_weights"),
    )
    op.create_table(
        "core_individuals",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("genome", sa.Text(), nullable=False),
        sa.Column("born", sa.Integer(), nullable=False),
        sa.Column("operator", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["genome"], ["core_genomes.hash"], name="fk_core_individuals_genome"
        ),
        sa.ForeignKeyConstraint(["run_id"], ["core_runs.id"], name="fk_core_individuals_run_id"),
        sa.PrimaryKeyConstraint("run_id", "number", name="pk_core_individuals"),
    )
    op.create_index("ix_core_individuals_genome", "core_individuals", ["genome"])
    op.create_table(
        "core_ancestors",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("source_run_id", sa.Integer(), nullable=False),
        sa.Column("individual", sa.Integer(), nullable=False),
        sa.Column("evaluation_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["evaluation_id"], ["core_evaluations.id"], name="fk_core_ancestors_evaluation_id"
        ),
        sa.ForeignKeyConstraint(["run_id"], ["core_runs.id"], name="fk_core_ancestors_run_id"),
        sa.ForeignKeyConstraint(
            ["source_run_id", "individual"],
            ["core_individuals.run_id", "core_individuals.number"],
            name="fk_core_ancestors_source_run_id_individual",
        ),
        sa.PrimaryKeyConstraint("run_id", "source_run_id", "individual", name="pk_core_ancestors"),
    )
    op.create_table(
        "core_finals",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("individual", sa.Integer(), nullable=False),
        sa.Column("epochs", sa.Double(), nullable=False),
        sa.Column("evaluation_id", sa.Integer(), nullable=True),
        sa.Column("seconds", sa.Double(), nullable=True),
        sa.Column("finished_at", sa.DateTime(), nullable=True),
        sa.ForeignKeyConstraint(
            ["evaluation_id"], ["core_evaluations.id"], name="fk_core_finals_evaluation_id"
        ),
        sa.ForeignKeyConstraint(
            ["run_id", "individual"],
            ["core_individuals.run_id", "core_individuals.number"],
            name="fk_core_finals_run_id_individual",
        ),
        sa.PrimaryKeyConstraint("run_id", "number", name="pk_core_finals"),
    )
    op.create_table(
        "core_generations",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("individuals", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("phase", sa.Text(), nullable=True),
        sa.Column("is_last", sa.Boolean(), nullable=False),
        sa.Column("champion", sa.Integer(), nullable=True),
        sa.Column("champion_evaluation_id", sa.Integer(), nullable=True),
        sa.Column("evaluations", sa.Integer(), nullable=False),
        sa.Column("compute", sa.Double(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(
            ["champion_evaluation_id"],
            ["core_evaluations.id"],
            name="fk_core_generations_champion_evaluation_id",
        ),
        sa.ForeignKeyConstraint(
            ["run_id", "champion"],
            ["core_individuals.run_id", "core_individuals.number"],
            name="fk_core_generations_run_id_champion",
        ),
        sa.ForeignKeyConstraint(["run_id"], ["core_runs.id"], name="fk_core_generations_run_id"),
        sa.PrimaryKeyConstraint("run_id", "number", name="pk_core_generations"),
    )
    op.create_table(
        "core_mutations",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("individual", sa.Integer(), nullable=False),
        sa.Column("step", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run_id", "individual"],
            ["core_individuals.run_id", "core_individuals.number"],
            name="fk_core_mutations_run_id_individual",
        ),
        sa.PrimaryKeyConstraint("run_id", "individual", "step", name="pk_core_mutations"),
    )
    op.create_table(
        "core_predictions",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("individual", sa.Integer(), nullable=False),
        sa.Column("fitness", sa.Double(), nullable=False),
        sa.Column("deviation", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["run_id", "individual"],
            ["core_individuals.run_id", "core_individuals.number"],
            name="fk_core_predictions_run_id_individual",
        ),
        sa.PrimaryKeyConstraint("run_id", "individual", name="pk_core_predictions"),
    )
    op.create_table(
        "core_parents",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("child", sa.Integer(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("parent_run_id", sa.Integer(), nullable=False),
        sa.Column("parent", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["parent_run_id", "parent"],
            ["core_individuals.run_id", "core_individuals.number"],
            name="fk_core_parents_parent_run_id_parent",
        ),
        sa.ForeignKeyConstraint(
            ["run_id", "child"],
            ["core_individuals.run_id", "core_individuals.number"],
            name="fk_core_parents_run_id_child",
        ),
        sa.PrimaryKeyConstraint("run_id", "child", "role", name="pk_core_parents"),
    )
    op.create_index(
        "ix_core_parents_parent_run_id_parent", "core_parents", ["parent_run_id", "parent"]
    )
    op.create_table(
        "core_members",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("slot", sa.Integer(), nullable=False),
        sa.Column("individual", sa.Integer(), nullable=False),
        sa.Column("evaluation_id", sa.Integer(), nullable=False),
        sa.Column("niche", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["evaluation_id"], ["core_evaluations.id"], name="fk_core_members_evaluation_id"
        ),
        sa.ForeignKeyConstraint(
            ["run_id", "generation"],
            ["core_generations.run_id", "core_generations.number"],
            name="fk_core_members_run_id_generation",
        ),
        sa.ForeignKeyConstraint(
            ["run_id", "individual"],
            ["core_individuals.run_id", "core_individuals.number"],
            name="fk_core_members_run_id_individual",
        ),
        sa.PrimaryKeyConstraint("run_id", "generation", "slot", name="pk_core_members"),
    )
    op.create_index(
        "ix_core_members_run_id_individual_generation",
        "core_members",
        ["run_id", "individual", "generation"],
    )
    op.create_table(
        "core_results",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("final", sa.Integer(), nullable=False),
        sa.Column("split", sa.Text(), nullable=False),
        sa.Column("metric", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run_id", "final"],
            ["core_finals.run_id", "core_finals.number"],
            name="fk_core_results_run_id_final",
        ),
        sa.PrimaryKeyConstraint("run_id", "final", "split", "metric", name="pk_core_results"),
    )
