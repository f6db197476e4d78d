-- A table's text moves to a wider character set.
-- feed starts
CREATE DATABASE character_set; USE character_set;
CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(20), x TEXT) CHARSET utf8;
-- write: character_set.t
-- write: character_set.t
-- write in each state: character_set.t
ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4;
-- compare
-- write in each state: character_set.t
ALTER TABLE t MODIFY s VARCHAR(20) COLLATE utf8mb4_general_ci;
-- compare
-- write in each state: character_set.t
ALTER TABLE t COLLATE utf8mb4_unicode_ci;
