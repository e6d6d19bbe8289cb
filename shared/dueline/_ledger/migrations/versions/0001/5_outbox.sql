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
