-- Each version of each workflow. dueline.workflows.graph explains `graph`.
create table workflows (
    name          text not null,
    version       integer not null,
    is_current    boolean not null default false, -- new tasks begin on it
    registered_us bigint not null,
    digest        text not null,
    graph         text not null,
    primary key (name, version),
    unique (name, digest)
);

-- Where each task stands, live or ended. `serial` is that of its row in schedules or history.
-- dueline.workflows.task explains `task`; the columns before it are copies, to count by.
create table tasks (
    serial   bigint primary key,
    version  integer not null, -- 0 until its workflow is registered
    workflow text not null,
    stage    text not null,    -- empty until then
    state    text not null,
    task     text not null
) with (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000);
create index tasks_by_stage on tasks (workflow, version, stage, state);

-- The history of each task. Its key is what keeps a move from being recorded twice.
create table steps (
    serial   bigint not null,
    number   integer not null,
    at_us    bigint not null,
    target   text not null,
    cause    text not null,
    source   text,
    activity text,
    run_id   text,
    signal   text,
    primary key (serial, number)
);
