-- The source holds a row for which a virtual column's character set has no value.
-- feed starts
CREATE DATABASE virtual_text_of_other_characters; USE virtual_text_of_other_characters;
CREATE TABLE t (id INT PRIMARY KEY, b VARBINARY(9), g VARCHAR(20) AS (CONCAT(b, 'x')) VIRTUAL);
INSERT IGNORE INTO t (id, b) VALUES (1, x'ff41');
CREATE TABLE u (id INT PRIMARY KEY, s CHAR(4) COLLATE utf8mb4_bin, g VARCHAR(20) AS (CONCAT(s, 'x')) VIRTUAL) CHARSET ascii;
INSERT IGNORE INTO u (id, s) VALUES (1, 'ü');
