"""Which examples a run learned from, and how many of its own an ancestor had learned from."""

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


def upgrade() -> None:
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


def downgrade() -> None:
    op.execute("DROP VIEW runs")
    op.execute(f"CREATE VIEW runs AS {RUNS.format(more='')}")
    op.drop_column("core_runs", "overlap")
    op.drop_column("core_datasets", "seen_in_valid")
    op.drop_column("core_datasets", "seen_in_train")
