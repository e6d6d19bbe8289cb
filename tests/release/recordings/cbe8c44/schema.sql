-- Every time is in microseconds since 1970, by this server's clock: to_timestamp(due_us / 1e6).

-- What the whole cluster must agree on. It has one row.
create table cluster (
    only_row        boolean primary key default true check (only_row),
    recorder_epoch  bigint not null default 0,  -- raised by each recorder that becomes active
    generation      integer not null default 0, -- of the marker in the broker
    revision        bigint not null default 1,  -- raised by every change to shards or slots
    reload_revision bigint not null default 1   -- at which nodes last had to load their timers again
);
insert into cluster default values;

create table shards (
    shard      integer generated always as identity (minvalue 0) primary key,
    owner      text,
    epoch      bigint not null default 0, -- the revision at which the owner last changed
    retired    boolean not null default false,
    emptied_us bigint check (retired or emptied_us is null)
);
insert into shards select from generate_series(1, 16);

create table slots (
    slot      smallint primary key,
    shard     integer not null references shards,
    moving_to integer references shards check (moving_to <> shard)
);
insert into slots (slot, shard) select slot, slot % 16 from generate_series(0, 1023) slot;

create sequence serials;

-- Live schedules. A row is one use of an id, or one run of a repeating schedule (a series).
-- dueline.schedule explains the columns.
create table schedules (
    serial            bigint primary key,
    version           bigint not null default 1,
    due_us            bigint not null,
    wake_us           bigint,
    created_us        bigint not null,
    started_us        bigint,
    series            bigint not null default 0,
    epoch             bigint,
    expires_us        bigint, -- as in its terms
    admitted          bigint, -- the version at which its queue's limit let it through
    generation        integer,
    dispatch          integer not null default 0,
    attempts          integer not null default 0,
    attempts_forgiven integer not null default 0,
    interruptions     integer not null default 0,
    deferrals         integer not null default 0,
    slot              smallint not null,
    holds_id          boolean not null default true,
    leased            boolean not null default false,
    is_tick           boolean not null default false,
    has_turn          boolean not null default false,
    state             text not null default 'scheduled',
    role              text check (role in ('task', 'edge')),
    parked            text check (parked in ('key', 'queue')), -- what it waits for, if not its time
    key               text collate "C",
    id                text collate "C" not null,
    run_id            text not null,
    activity          text,
    queue             text,
    tags              text[] collate "C",
    stopped_by        text,
    error             text,
    repeat            text,
    terms             text not null,
    payload           bytea not null,
    constraint live check (state in ('scheduled', 'paused', 'dispatched')),
    constraint never_stranded check (state <> 'scheduled' or wake_us is not null or (role = 'task') is true),
    constraint parked_runs_wait check (parked is null or state = 'scheduled')
) with (
    -- Room on each page lets a claim, which changes no indexed column, leave the indexes alone.
    fillfactor = 48,
    autovacuum_vacuum_scale_factor = 0.02,
    autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_cost_delay = 1
);
create unique index one_holder_of_an_id
    on schedules (id, (case when holds_id then 0 else serial end));
create unique index one_run_of_a_tick on schedules (series, due_us) where is_tick;
create index schedules_by_wake on schedules (wake_us, serial)
    where wake_us is not null and parked is null;
create unique index one_turn_of_a_key on schedules (key) where has_turn;
create index schedules_in_line on schedules (key, due_us, serial)
    where key is not null and repeat is null;
create index series_by_key on schedules (key) where key is not null and repeat is not null;
create index parked_for_key on schedules (key, due_us, serial) where parked = 'key';
create index parked_for_queue on schedules (queue, wake_us, serial) where parked = 'queue';
create index parked_by_expiry on schedules (queue, (due_us + expires_us))
    where parked = 'queue' and expires_us is not null;
create index schedules_by_tag on schedules using gin (tags) where tags is not null;

-- Schedules that have ended.
create table history (
    serial        bigint primary key,
    version       bigint not null,
    due_us        bigint not null,
    created_us    bigint not null,
    started_us    bigint,
    ended_us      bigint not null,
    series        bigint not null default 0,
    dispatch      integer not null,
    attempts      integer not null,
    interruptions integer not null,
    slot          smallint not null,
    state         text not null,
    id            text collate "C" not null,
    run_id        text not null,
    role          text,
    key           text collate "C",
    activity      text,
    queue         text,
    tags          text[] collate "C",
    error         text,
    repeat        text,
    terms         text not null,
    payload       bytea not null,
    constraint ended check (state in ('succeeded', 'failed', 'cancelled', 'missed'))
);
create index history_by_id on history (id, series, serial);
create index history_by_end on history (state, ended_us, serial);

-- Queues that are, or once were, paused or limited.
create table queues (
    queue   text primary key,
    paused  boolean not null default false,
    rate    text,
    gap_us  bigint not null default 0, -- between runs, at that rate
    free_us bigint not null default 0  -- the earliest time that the next run may be given
);

-- Attempts that failed, of live and ended schedules alike.
create table failures (
    serial     bigint not null,
    attempt    integer not null,
    started_us bigint,
    ended_us   bigint not null,
    error      text not null,
    primary key (serial, attempt)
);

-- Stretches of ticks that did not run. `ticks` is null where they were too many to count.
create table skips (
    series   bigint not null,
    first_us bigint not null,
    last_us  bigint not null,
    ticks    bigint,
    reason   text not null,
    primary key (series, first_us)
);
create index skips_by_age on skips (last_us);

-- The highest version of each app that has declared schedules in its code, and what it declared.
create table apps (
    app     text primary key,
    version text not null
);
create table declarations (
    id     text primary key,
    app    text,
    digest text not null
);
create index declarations_by_app on declarations (app);

-- The answer to each message that had a message_id. `key` is a digest of that id and the body.
create table receipts (
    key         bytea primary key,
    recorded_us bigint not null,
    answer      bytea not null -- JSON, in zlib's format if it is long
);
create index receipts_by_age on receipts (recorded_us);

-- The last batch of commands, until it is acked, if some of it had no message_id.
create table unacked (
    position integer primary key,
    key      bytea not null,
    answer   bytea not null
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

create table rejections (
    number      bigint generated always as identity primary key,
    rejected_us bigint not null,
    position    integer, -- in the array, if the command came in one
    id          text,
    message_id  text,
    code        text not null,
    message     text not null,
    body        bytea not null
);
create index rejections_by_age on rejections (rejected_us);

-- Exchanges that take messages with `x-delay`. One that was removed keeps its row, since some of
-- its messages may still be in the commands queue.
create table delayed_exchanges (
    name             text collate "C" primary key,
    destination      text not null check (destination <> name),
    destination_type text, -- if Dueline declared the destination, and so must do it again
    removed          boolean not null default false
);

-- The exchanges that message targets may name. With no rows, they may name any.
create table allowed_exchanges (
    name text collate "C" primary key
);

-- For a message from a delayed exchange: its routing key, headers and properties, as JSON.
alter table rejections add column envelope text;

-- Commands that were written in an application's own transaction, until RabbitMQ has them.
create table outbox (
    number     bigint generated always as identity primary key,
    -- Random, because numbers come round again after a restore or in a namespace made anew.
    message_id uuid not null default gen_random_uuid(),
    body       text not null,
    constraint fits_a_message check (octet_length(body) <= 15 * 1024 * 1024)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);

create function submit(command text) returns void language plpgsql security definer as $$
declare
    cause text;
begin
    if command is null then
        raise null_value_not_allowed using
            message = 'The command is null. Submit a JSON object, or an array of them.';
    end if;
    if octet_length(command) > 15 * 1024 * 1024 then
        raise program_limit_exceeded using message = format(
            'The command has %s bytes, and the limit is 15 MiB. Submit several smaller ones.',
            octet_length(command));
    end if;
    begin
        perform command::json;
    exception when invalid_text_representation then
        get stacked diagnostics cause = pg_exception_detail;
        raise invalid_text_representation using
            message = 'The command is not valid JSON. ' || left(cause, 200),
            hint = 'Build it with json_build_object().';
    end;
    insert into outbox (body) values (command);
    perform pg_notify(current_schema() || '.outbox', '');
end
$$;

-- These run with the caller's rights, so the grant on submit(text) decides for all three.
create function submit(command json) returns void return submit(command::text);
create function submit(command jsonb) returns void return submit(command::text);
grant execute on function submit(json), submit(jsonb) to public;

-- The grant is EXECUTE and not the schema's USAGE, which every role that only reads has too.
revoke all on function submit(text) from public;
do $$
begin
    execute format('grant usage on schema %I to public', current_schema());
    -- Unless it is named last, a caller's temporary table could stand in for ours.
    execute format('alter function submit(text) set search_path = %I, pg_temp', current_schema());
end
$$;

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

-- How runs ended in each minute, for charts. dueline.tallies explains the columns.
create table tallies (
    minute_us bigint primary key,
    succeeded bigint not null,
    failed    bigint not null,
    missed    bigint not null,
    late      bigint[] not null
) with (fillfactor = 50);

-- For people who look. A schedule that merely waits for its due time enters none of these indexes,
-- and none names a column that a claim changes: that is what `is_paused` is for.
alter table schedules add column is_paused boolean generated always as (state = 'paused') stored;

create index schedules_sent on schedules (coalesce(queue, ''), due_us, serial)
    where wake_us is null and not is_paused and role is distinct from 'task';
create index schedules_put_off on schedules (due_us, serial)
    where wake_us <> due_us and parked is null;
create index schedules_paused on schedules (due_us, serial) where is_paused;
create index schedules_of_tasks on schedules (due_us, serial) where role = 'task' and not is_paused;

create index history_by_tag on history using gin (tags) where tags is not null;
create index rejections_by_id on rejections (left(id, 200), number) where id is not null;
