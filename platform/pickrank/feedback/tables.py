"""The feedback store's SQL tables."""

import sqlalchemy as sql

schema = sql.MetaData()
format_version = sql.Table(
    "pickrank_format", schema, sql.Column("version", sql.Integer, primary_key=True)
)
impressions = sql.Table(
    "pickrank_impressions",
    schema,
    sql.Column("request_id", sql.String(32), primary_key=True),
    sql.Column("model", sql.Text, nullable=False),
    sql.Column("version", sql.Text, nullable=False),
    sql.Column("shown_at", sql.Double, nullable=False),
    # JSON, as `recorder.py` writes it. As text, it holds any character on any database.
    sql.Column("request", sql.Text, nullable=False),
    sql.Index("pickrank_impressions_by_time", "model", "shown_at"),
)
picks = sql.Table(
    "pickrank_picks",
    schema,
    sql.Column("request_id", sql.String(32), primary_key=True),
    sql.Column("position", sql.Integer, primary_key=True),
    sql.Column("picked_at", sql.Double, nullable=False),
)
# Each distinct query or candidate of a model once, with the vector that serving used.
contents = sql.Table(
    "pickrank_contents",
    schema,
    sql.Column("key", sql.String(32), primary_key=True),
    sql.Column("model", sql.Text, nullable=False),
    sql.Column("description", sql.Text, nullable=False),
    sql.Column("vector", sql.LargeBinary, nullable=False),
    sql.Column("last_shown_at", sql.Double, nullable=False),
)
# Each pick of a group once more, so that a request finds its user's without reading impressions.
histories = sql.Table(
    "pickrank_histories",
    schema,
    sql.Column("request_id", sql.String(32), primary_key=True),
    sql.Column("position", sql.Integer, primary_key=True),
    sql.Column("model", sql.Text, nullable=False),
    sql.Column("group_key", sql.String(32), nullable=False),
    sql.Column("shown_at", sql.Double, nullable=False),
    # As `data/item_lists.py` writes one.
    sql.Column("entry", sql.Text, nullable=False),
    sql.Index("pickrank_histories_by_group", "group_key", "model", "shown_at"),
)
# When users were forgotten, and not who. Writers then stop assuming that the store has a content.
forgettings = sql.Table(
    "pickrank_forgettings", schema, sql.Column("at", sql.Double, nullable=False)
)
# Who was forgotten when, as a hash of both, so that their impressions in a queue are not written.
forgotten = sql.Table(
    "pickrank_forgotten",
    schema,
    sql.Column("key", sql.String(32), primary_key=True),
    sql.Column("at", sql.Double, nullable=False, index=True),
)
# What each reply promised, so that `live_quality.py` need not read the impressions' JSON.
promises = sql.Table(
    "pickrank_promises",
    schema,
    sql.Column("request_id", sql.String(32), primary_key=True),
    # The precision that was asked for, if the decision was to answer.
    sql.Column("precision", sql.Double),
    # The shortlist's coverage and its positions, if there was one.
    sql.Column("coverage", sql.Double),
    sql.Column("shortlist_first", sql.Integer),
    sql.Column("shortlist_last", sql.Integer),
    sql.Column("is_novel", sql.Boolean, nullable=False),
    # Whether `top_n` left candidates out.
    sql.Column("is_cut", sql.Boolean, nullable=False),
    # Whether the version's recipe takes silence for no pick, which makes the answer a wrong one.
    sql.Column("needs_pick", sql.Boolean, nullable=False),
)
# The impressions whose picks were given as the whole answer, with `replace`.
corrections = sql.Table(
    "pickrank_corrections", schema, sql.Column("request_id", sql.String(32), primary_key=True)
)
# Every pick with its time, for live counts and for `compare`. Its kind is "reply" if it was made
# from one, "imported", or else made elsewhere: "list" if it is to train, and "other" if not.
events = sql.Table(
    "pickrank_events",
    schema,
    sql.Column("request_id", sql.String(32), primary_key=True),
    sql.Column("position", sql.Integer, primary_key=True),
    sql.Column("model", sql.Text, nullable=False),
    sql.Column("kind", sql.String(8), nullable=False),
    sql.Column("at", sql.Double, nullable=False),
    sql.Column("group_key", sql.String(32), index=True),
    # JSON: the group, which only a "list" needs; the item's id; and the ids that were shown.
    sql.Column("user", sql.Text),
    sql.Column("item", sql.Text),
    sql.Column("shown", sql.Text),
    sql.Column("value", sql.Double),
    sql.Index("pickrank_events_by_time", "model", "at"),
)
# The impressions that were served while there was a challenger.
trials = sql.Table(
    "pickrank_trials",
    schema,
    sql.Column("request_id", sql.String(32), primary_key=True),
    sql.Column("model", sql.Text, nullable=False),
    sql.Column("at", sql.Double, nullable=False),
    # The group's key, or else the request's id.
    sql.Column("user", sql.String(32), nullable=False),
    sql.Column("champion", sql.Text, nullable=False),
    sql.Column("challenger", sql.Text, nullable=False),
    sql.Column("share", sql.Double, nullable=False),
    sql.Column("is_challenger", sql.Boolean, nullable=False),
    sql.Index("pickrank_trials_by_time", "model", "at"),
)
# The impressions that a reviewer answered because the model was unsure of them.
reviews = sql.Table(
    "pickrank_reviews", schema, sql.Column("request_id", sql.String(32), primary_key=True)
)
# Each item's newest change while serving, as JSON, under a hash of its id.
item_changes = sql.Table(
    "pickrank_item_changes",
    schema,
    sql.Column("model", sql.Text, primary_key=True),
    sql.Column("key", sql.String(32), primary_key=True),
    sql.Column("at", sql.Double, nullable=False),
    sql.Column("item", sql.Text, nullable=False),
)
# The columns by which other tables' rows belong to an impression.
ANSWERS = picks, histories, corrections, events, reviews
OF_IMPRESSIONS = [table.c.request_id for table in (*ANSWERS, promises, trials)]
