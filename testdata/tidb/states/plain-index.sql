-- An index is added, hidden, renamed and dropped.
-- feed starts
CREATE DATABASE plain_index; USE plain_index;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT);
-- write: plain_index.t
-- write: plain_index.t
-- write in each state: plain_index.t
CREATE INDEX by_v ON t (v, w);
-- compare
-- write in each state: plain_index.t
ALTER TABLE t ALTER INDEX by_v INVISIBLE;
-- compare
-- write in each state: plain_index.t
ALTER TABLE t RENAME INDEX by_v TO by_both;
-- compare
-- write in each state: plain_index.t
DROP INDEX by_both ON t;
