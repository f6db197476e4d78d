-- The primary key comes and goes beside a unique key.
-- feed starts
CREATE DATABASE primary_key; USE primary_key;
CREATE TABLE t (id INT NOT NULL, v BIGINT NOT NULL, w INT, UNIQUE KEY by_id (id));
-- write: primary_key.t
-- write: primary_key.t
-- write in each state: primary_key.t
ALTER TABLE t ADD PRIMARY KEY (v) NONCLUSTERED;
-- compare
-- write in each state: primary_key.t
ALTER TABLE t DROP INDEX by_id;
-- compare
ALTER TABLE t ADD UNIQUE KEY by_both (id, v);
-- write in each state: primary_key.t
ALTER TABLE t DROP PRIMARY KEY;
