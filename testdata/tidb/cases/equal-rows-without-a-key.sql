-- A change finds its own row among those that `=` takes for the same, in every type.
-- feed starts
CREATE DATABASE alike; USE alike;
SET sql_mode = 'ALLOW_INVALID_DATES';
CREATE TABLE words (folded VARCHAR(9) COLLATE utf8mb4_general_ci, padded VARCHAR(9), long_text TEXT COLLATE utf8mb4_general_ci,
  west VARCHAR(9) CHARSET latin1, east VARCHAR(9) CHARSET gbk, KEY by_folded (folded));
INSERT INTO words (folded) VALUES ('a'), ('A'), ('á'), ('a '), (NULL), (''), ('it''s\\'), ('a');
DELETE FROM words WHERE HEX(folded) IN ('41', '6120', '') OR folded LIKE 'it%';
INSERT INTO words (padded) VALUES ('b'), ('b '), ('b  ');
UPDATE words SET padded = '🙂' WHERE LENGTH(padded) = 2;
INSERT INTO words (long_text) VALUES ('c'), ('C'), (REPEAT('d', 3000)), (CONCAT(REPEAT('d', 2999), 'D'));
DELETE FROM words WHERE HEX(long_text) LIKE '43' OR HEX(long_text) LIKE '%44';
INSERT INTO words (west, east) VALUES ('é', '中x'), ('é ', '中x'), ('é', '中X');
DELETE FROM words WHERE LENGTH(west) = 3 OR HEX(east) LIKE '%58';
CREATE TABLE numbers (f FLOAT, d DOUBLE, r FLOAT(5,2), j JSON);
INSERT INTO numbers (f, d, r) VALUES (0.1, 0.1, 0.1), (0.1, 0.10000000000000002, 0.1), (0.10000001, 0.1, 0.1), (0, 0, 0), (0, -0e0, 0), (1, 1, -0.001);
DELETE FROM numbers WHERE d > 0.1 OR f > 0.100000005 OR CAST(d AS CHAR) = '-0';
INSERT INTO numbers (j) VALUES (NULL), ('null'), ('"x"'), ('"X"'), ('{"b": [1, "\\"é"], "aa": 0.30000000000000004}'), ('{"b": [1, "\\"é"], "aa": 0.3}');
DELETE FROM numbers WHERE CAST(j AS CHAR) IN ('null', '"X"') OR CAST(j AS CHAR) LIKE '%0004%';
CREATE TABLE others (n BIGINT UNSIGNED, m DECIMAL(40,20), b BIT(64), y YEAR, e ENUM('2', '1'), s SET('a', 'b'), day DATE,
  at DATETIME(6), stamp TIMESTAMP(3) NULL, span TIME(2), fixed BINARY(3), bytes BLOB, twice DECIMAL(41,20) AS (m * 2) STORED);
INSERT INTO others (n, m, b, y, e, s, day, at, stamp, span, fixed, bytes) VALUES
  (18446744073709551614, 1.00000000000000000001, x'FFFFFFFFFFFFFFFE', 2000, '1', 'a,b', '2024-02-29', '2024-05-06 07:08:09.000001', '2024-05-06 07:08:09.5', '-838:59:59', 'a', x'00'),
  (18446744073709551615, 1.00000000000000000002, x'FFFFFFFFFFFFFFFF', 2155, '2', 'b', '2024-02-31', '9999-12-31 23:59:59.999999', '2038-01-01 00:00:00', '-00:00:00.01', 'a ', x'FF20'),
  (0, 0, 0, 0, 0, '', '0000-00-00', '0000-00-00', '0000-00-00', 0, '', '');
UPDATE others SET m = m + 1;
-- kill
UPDATE others SET m = m + 1;
-- compare
-- Unique values pass between rows, and no stored column shows it.
CREATE TABLE seats (n INT, shown INT AS (n + 1) VIRTUAL NOT NULL, UNIQUE KEY by_shown (shown));
INSERT INTO seats (n) VALUES (1), (2);
BEGIN;
UPDATE seats SET n = 3 WHERE n = 1;
UPDATE seats SET n = 1 WHERE n = 2;
UPDATE seats SET n = 2 WHERE n = 3;
COMMIT;
DELETE FROM seats WHERE n = 1;
CREATE TABLE shift (hours INT);
INSERT INTO shift VALUES (8), (8), (6);
ALTER TABLE shift ADD COLUMN day DATE DEFAULT (CURRENT_DATE);
UPDATE shift SET hours = 7 WHERE hours = 8 LIMIT 1;
DELETE FROM shift WHERE hours = 6;
