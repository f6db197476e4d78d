-- Tables that are renamed into the rules bring their rows, with a key and without.
CREATE DATABASE rename_in; USE rename_in;
CREATE TABLE other (id INT PRIMARY KEY, v INT);
-- feed starts
USE rename_in;
SET cte_max_recursion_depth = 10000;
CREATE TABLE outside_keyed (id INT PRIMARY KEY, code INT NOT NULL UNIQUE, note VARCHAR(20));
INSERT INTO outside_keyed WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 200)
  SELECT n, n, CONCAT('row ', n) FROM up;
CREATE TABLE outside_keyless (a INT, b VARCHAR(10));
INSERT INTO outside_keyless SELECT id % 7, 'same' FROM outside_keyed;
RENAME TABLE outside_keyed TO keyed, outside_keyless TO keyless;
-- A unique value moves from a row that is read early to one that is read late, and back.
UPDATE keyed SET code = 1000 WHERE id = 1;
UPDATE keyed SET code = 1 WHERE id = 200;
UPDATE keyed SET code = 200 WHERE id = 2;
UPDATE keyed SET id = 300 WHERE id = 3;
DELETE FROM keyless WHERE a = 3 LIMIT 5;
INSERT INTO other VALUES (1, 1);
-- kill
UPDATE keyless SET b = 'changed' WHERE a = 4;
DELETE FROM keyed WHERE id % 10 = 5;
-- compare
INSERT INTO keyless VALUES (1, 'same');
-- write: rename_in.keyed
