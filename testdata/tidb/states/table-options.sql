-- Options that change no row.
-- feed starts
CREATE DATABASE table_options; USE table_options;
CREATE TABLE t (id INT AUTO_INCREMENT, at DATETIME, PRIMARY KEY (id) NONCLUSTERED);
-- write: table_options.t
-- write: table_options.t
-- write in each state: table_options.t
ALTER TABLE t COMMENT 'it''s new';
-- compare
-- write in each state: table_options.t
ALTER TABLE t AUTO_INCREMENT = 5000;
-- compare
-- write in each state: table_options.t
ALTER TABLE t FORCE AUTO_INCREMENT = 90000;
-- compare
-- write in each state: table_options.t
ALTER TABLE t SHARD_ROW_ID_BITS = 2;
-- compare
-- write in each state: table_options.t
ALTER TABLE t AUTO_ID_CACHE = 100;
-- compare
-- write in each state: table_options.t
ALTER TABLE t TTL = at + INTERVAL 100 YEAR;
-- compare
-- write in each state: table_options.t
ALTER TABLE t REMOVE TTL;
