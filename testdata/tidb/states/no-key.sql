-- A table gains and loses its only key, and without one is converted, exchanged, renamed and truncated.
-- feed starts
CREATE DATABASE no_key; USE no_key;
CREATE TABLE t (id INT NOT NULL, v DOUBLE, w INT);
INSERT INTO t VALUES (1, 1, 1), (1, 1, 1);
TRUNCATE TABLE t;
INSERT INTO t VALUES (1001, 1, 1), (1002, 2, 2);
-- hold: no_key.t
ALTER TABLE t ADD PRIMARY KEY (id) NONCLUSTERED;
@other INSERT INTO no_key.t VALUES (1003, 3, 3);
-- next state
@other UPDATE no_key.t SET id = 1004 WHERE id = 1001;
-- next state
@other DELETE FROM no_key.t WHERE id = 1002;
-- release
-- write in each state: no_key.t
ALTER TABLE t DROP PRIMARY KEY;
-- kill
INSERT INTO t VALUES (1, 1e20, 1), (1, 1e20, 1), (1, 1e-20, 1);
-- write in each state: no_key.t
ALTER TABLE t MODIFY v VARCHAR(40);
-- compare
CREATE TABLE parts LIKE t;
ALTER TABLE parts PARTITION BY RANGE (id) (
  PARTITION p0 VALUES LESS THAN (2000), PARTITION p1 VALUES LESS THAN MAXVALUE);
INSERT INTO parts VALUES (1, 'a', 1), (1, 'a', 1), (2000, 'a', 1);
UPDATE parts SET id = 2000 WHERE id = 1 LIMIT 1;
ALTER TABLE parts EXCHANGE PARTITION p0 WITH TABLE t;
RENAME TABLE t TO swap, parts TO t, swap TO parts;
-- write: no_key.t no_key.parts
-- kill
-- write: no_key.t no_key.parts
