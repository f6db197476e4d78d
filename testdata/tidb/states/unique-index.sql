-- Values may repeat as soon as clients no longer see the index.
-- feed starts
CREATE DATABASE unique_index; USE unique_index;
CREATE TABLE t (id INT PRIMARY KEY, v BIGINT, w BIT(5), UNIQUE KEY by_w (w));
-- write: unique_index.t
-- write: unique_index.t
-- write in each state: unique_index.t
ALTER TABLE t ADD UNIQUE KEY by_v (v);
-- compare
-- write in each state: unique_index.t
ALTER TABLE t DROP INDEX by_w;
