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
