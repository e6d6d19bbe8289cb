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
