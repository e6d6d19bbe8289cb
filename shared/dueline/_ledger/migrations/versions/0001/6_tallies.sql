-- How runs ended in each minute, for charts. dueline.tallies explains the columns.
create table tallies (
    minute_us bigint primary key,
    succeeded bigint not null,
    failed    bigint not null,
    missed    bigint not null,
    late      bigint[] not null
) with (fillfactor = 50);
