"""The examples that a run learned from, weights by hash, charges, schedules and ensembles."""

import hashlib

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

RUNS = """
    SELECT r.name, r.strategy, r.status, r.seed, r.settings, s.name AS sweep, r.mlflow_run_id,
           r.started_at, r.heartbeat_at, r.trainer, r.data, r.dataset, r.environment, r.seconds,
           r.stop_reason, r.error,
           (SELECT g.champion FROM core_generations g WHERE g.run_id = r.id
            ORDER BY g.number DESC LIMIT 1) AS champion, t.number AS trial{more}
    FROM core_runs r
    LEFT JOIN core_trials t ON t.id = r.trial_id
    LEFT JOIN core_sweeps s ON s.id = t.sweep_id"""


FINAL_COLUMNS = ("schedule", "test", "answers")


def upgrade() -> None:
    _move_weights()
    _add_ensembles()
    op.create_table(
        "core_charges",
        sa.Column("run_id", sa.Integer(), _key("core_charges", "run_id"), nullable=False),
        sa.Column(
            "evaluation_id", sa.Integer(), _key("core_charges", "evaluation_id"), nullable=False
        ),
        sa.PrimaryKeyConstraint("run_id", "evaluation_id", name="pk_core_charges"),
    )
    op.create_index("ix_core_charges_evaluation_id", "core_charges", ["evaluation_id"])
    for name in FINAL_COLUMNS:
        op.add_column("core_finals", sa.Column(name, sa.Text()))
    op.execute(
        """UPDATE core_finals SET (test, answers) = (
           SELECT test, answers FROM core_evaluations WHERE id = core_finals.evaluation_id)"""
    )
    op.add_column("core_datasets", sa.Column("seen_in_train", sa.LargeBinary()))
    op.add_column("core_datasets", sa.Column("seen_in_valid", sa.LargeBinary()))
    op.add_column("core_runs", sa.Column("overlap", sa.Integer()))
    view = RUNS.format(more=", r.overlap")
    if op.get_bind().dialect.name == "postgresql":
        # Replacing it keeps its grants, and the views that users have built on it.
        op.execute(f"CREATE OR REPLACE VIEW runs AS {view}")
    else:
        op.execute("DROP VIEW runs")
        op.execute(f"CREATE VIEW runs AS {view}")


def _key(table: str, column: str) -> sa.ForeignKey:
    return sa.ForeignKey(f"core_{column.removesuffix('_id')}s.id", name=f"fk_{table}_{column}")


def _add_ensembles() -> None:
    """Each earlier model is one individual."""
    op.add_column("core_runs", sa.Column("pool", sa.Integer()))
    op.create_table(
        "core_model_members",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("final", sa.Integer(), nullable=False),
        sa.Column("individual", sa.Integer(), nullable=False),
        sa.Column("weight", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run_id", "final"],
            ["core_finals.run_id", "core_finals.number"],
            name="fk_core_model_members_run_id_final",
        ),
        sa.PrimaryKeyConstraint("run_id", "final", "individual", name="pk_core_model_members"),
    )
    op.execute(
        """INSERT INTO core_model_members SELECT run_id, number, individual, 1 FROM core_finals
           WHERE evaluation_id IS NOT NULL"""
    )
    op.execute(
        """CREATE VIEW model_members AS
           SELECT r.name AS run, m.final AS final_number, m.individual, m.weight
           FROM core_model_members m JOIN core_runs r ON r.id = m.run_id"""
    )


def _move_weights() -> None:
    """One at a time, since all of them may not fit in memory. Large ones stay in the database."""
    op.add_column("core_evaluations", sa.Column("weights", sa.Text()))
    new = op.create_table(
        "core_run_weights",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Integer(), _key("core_run_weights", "run_id"), nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("content", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("id", name="pk_core_run_weights"),
        sa.UniqueConstraint("hash", "run_id", name="uq_core_run_weights_hash_run_id"),
    )
    op.create_index("ix_core_run_weights_run_id", "core_run_weights", ["run_id"])
    execute, moved = op.get_bind().execute, set()
    rows = sa.text("SELECT run_id, evaluation_id FROM core_weights ORDER BY evaluation_id")
    read = sa.text("SELECT content FROM core_weights WHERE run_id = :run AND evaluation_id = :id")
    name = sa.text("UPDATE core_evaluations SET weights = :hash WHERE id = :id")
    for run, evaluation in execute(rows).all():
        content = bytes(execute(read, {"run": run, "id": evaluation}).scalar_one())
        row = {"run_id": run, "hash": hashlib.sha256(content).hexdigest(), "size": len(content)}
        execute(name, {"hash": row["hash"], "id": evaluation})
        if (run, row["hash"]) not in moved:
            execute(new.insert(), row | {"content": content})
            moved.add((run, row["hash"]))
    op.drop_table("core_weights")


def downgrade() -> None:
    """Schema 0001 has no place for weights in files, and takes them to have been dropped."""
    op.create_table(
        "core_weights",
        sa.Column("run_id", sa.Integer(), _key("core_weights", "run_id"), nullable=False),
        sa.Column(
            "evaluation_id", sa.Integer(), _key("core_weights", "evaluation_id"), nullable=False
        ),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "evaluation_id", name="pk_core_weights"),
    )
    op.create_index("ix_core_weights_evaluation_id", "core_weights", ["evaluation_id"])
    op.execute(
        """INSERT INTO core_weights SELECT w.run_id, e.id, w.content FROM core_run_weights w
           JOIN core_evaluations e ON e.weights = w.hash WHERE w.content IS NOT NULL"""
    )
    op.drop_table("core_run_weights")
    op.drop_table("core_charges")
    op.execute("DROP VIEW model_members")
    op.drop_table("core_model_members")
    op.drop_column("core_evaluations", "weights")
    for name in FINAL_COLUMNS:
        op.drop_column("core_finals", name)
    op.execute("DROP VIEW runs")
    op.execute(f"CREATE VIEW runs AS {RUNS.format(more='')}")
    op.drop_column("core_runs", "overlap")
    op.drop_column("core_runs", "pool")
    op.drop_column("core_datasets", "seen_in_valid")
    op.drop_column("core_datasets", "seen_in_train")
